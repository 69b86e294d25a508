/** Ways in which a cloud may count calls against a quota. Clouds do not say which they use. */

/** Whether a call at this instant, in milliseconds, is allowed. */
export type Meter = (now: number) => boolean;

export const QUOTAS = {
  /** Refills evenly, and holds one second's worth. */
  bucket(perSecond: number): Meter {
    let [left, at] = [perSecond, 0];
    return (now) => {
      [left, at] = [Math.min(perSecond, left + ((now - at) * perSecond) / 1000), now];
      return left >= 1 && left-- > 0;
    };
  },

  /** So many in any one second. */
  sliding(perSecond: number): Meter {
    const allowed: number[] = [];
    return (now) => {
      while ((allowed[0] ?? now) <= now - 1000) allowed.shift();
      return allowed.length < perSecond && allowed.push(now) > 0;
    };
  },

  /** So many in each second of the clock. */
  fixed(perSecond: number): Meter {
    let [second, used] = [0, 0];
    return (now) => {
      if (Math.floor(now / 1000) !== second) [second, used] = [Math.floor(now / 1000), 0];
      return used++ < perSecond;
    };
  },
};
