/** A bundle's size before encryption. Both services hold it in memory. */
export const MAX_BUNDLE_BYTES = 64 * 1024 * 1024;
/** How long a bundle can be imported. Exporting again gives a fresh one. */
export const BUNDLE_LIFE_MS = 24 * 3600_000;

/** An installation's id, and its X25519 public key. */
export const RECIPIENT = /^bootdrop1\.([\da-z]{1,64})\.([\w-]{43})$/;
export const TRANSFER_ID = /^[\da-f]{32}$/;

/** A cluster's move to another installation, as the source knows it. */
export interface Export {
  id: string;
  cluster: string;
  recipient: string;
  /** Travels in the bundle, so whoever gives it back has imported that. */
  confirmation: string;
  createdAt: number;
  /** From then on the source has only the tombstone. */
  finishedAt?: number;
}

/** The installation that an export is for. */
export const targetOf = ({ recipient }: Pick<Export, 'recipient'>): string => RECIPIENT.exec(recipient)?.[1] ?? '';

export interface Import {
  id: string;
  cluster: string;
  source: string;
  confirmation: string;
  /** It had been imported before, and nothing was changed. */
  repeated: boolean;
  machines: number;
  pools: number;
  erasures: number;
  warnings: string[];
}
