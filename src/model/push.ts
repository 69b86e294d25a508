/** A push is a delivery whose payload a command carries over SSH. The service has only its record, and its bastions. */

export interface Endpoint {
  host: string;
  port: number;
}

export interface SshKey {
  /** As a line of `authorized_keys` has it, without a comment. */
  publicKey: string;
  /** In OpenSSH's format. */
  privateKey: string;
}

export const BASTION_USER = 'bootdrop';
export const BASTION_PORT = 22;

/** What a provider needs to make a bastion. */
export interface BastionOrder {
  /** Of the only key that may log in. */
  publicKey: string;
  hostKey: SshKey;
  ingressCidrs: string[];
  /** The only place that it forwards to. */
  target: Endpoint;
  shutsDownAt: number;
  /** Fires if the delivery ends meanwhile. */
  ended: AbortSignal;
  /** To be called for each write whose fate is unknown. */
  onUnanswered: () => void;
}

export interface BastionAddress {
  instance: string;
  address: string;
}

/** What the ledger has of a bastion besides its place, under `made` in its location. It has no secret. */
export interface BastionFacts extends Partial<BastionAddress> {
  publicKey: string;
  hostKey: string;
  ingressCidrs: string[];
  keepMs: number;
  shutsDownAt: number;
}
