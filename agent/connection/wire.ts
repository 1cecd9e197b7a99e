import type { Credential } from '../../shared/api/token.ts';

export interface WireListener {
  message(text: string): void;
  /** Bytes arrived. A large set on a slow link is a sign of life long before it is whole. */
  heard(): void;
  closed(cause: string): void;
}

/** An open, authenticated connection to a manager. */
export interface Wire {
  /** The entry of the manager list that it went to. */
  address: string;
  localAddress: string;
  listen(listener: WireListener): void;
  send(text: string): void;
  /** Resolves when what was sent has left this process, or the wire has closed. Left out: sending never queues. */
  drained?(): Promise<void>;
  /** Sends what is queued, then closes. It takes a second at most. */
  end(): Promise<void>;
  destroy(): void;
}

/** A manager of the pinned cluster answered, but not with a connection. */
export class TurnedAway extends Error {
  readonly address: string;
  readonly status: number;

  constructor(address: string, status: number) {
    super(`the manager at ${address} answered HTTP ${status}`);
    this.address = address;
    this.status = status;
  }
}

/**
 * Rejects soon after the signal is aborted. The signal has no hold on a wire that was returned. `reached` is called if
 * the manager's host has taken the connection, so that only the manager itself is still to answer.
 */
export type Dial = (credential: Credential, signal: AbortSignal, reached?: () => void) => Promise<Wire>;
