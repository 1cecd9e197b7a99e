import { setTimeout as sleep } from 'node:timers/promises';
import { diskIsFull, isDiskFull } from '../../shared/util/fs.ts';
import type { Store } from '../store/store.ts';
import type { HighWaterMark } from './high-water-mark.ts';
import { explainLocal, openLocalStore } from './open.ts';
import { hasCa, hashOfCa, readCa } from './pki/authority.ts';
import type { Seat } from './process.ts';
import { standbyServer } from './standby.ts';
import { beginTerm, type Term } from './term.ts';

const RETRY_MS = 2000;

/** How a manager comes to lead. */
export interface Tenure {
  /** Resolves when it leads, stands by, or says on its port what it waits for. */
  readonly started: Promise<void>;
  /** Rejects with what no waiting will mend. */
  readonly life: Promise<void>;
  readonly isLeading: boolean;
  stop(): Promise<void>;
}

export interface TenureOptions {
  highWaterMark: HighWaterMark;
  /** The manager has its keys, or has learnt of other managers. */
  onAddresses(caHash: string): Promise<void>;
}

/** The one manager of a cluster on LMDB. Taking over is a write, so on a full disk it waits for room. */
export class Alone implements Tenure {
  readonly started: Promise<void>;
  readonly life: Promise<void>;
  private readonly seat: Seat;
  private readonly options: TenureOptions;
  private readonly stopping = new AbortController();
  private store: Store | undefined;
  private term: Term | undefined;

  constructor(seat: Seat, options: TenureOptions) {
    this.seat = seat;
    this.options = options;
    this.started = this.tryToLead().then(() => (this.term ? undefined : this.standBy()));
    this.life = this.started.then(() => this.waitForRoom());
    // The failure to start is told by `started`.
    this.life.catch(() => undefined);
  }

  get isLeading(): boolean {
    return this.term !== undefined;
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.life.catch(() => undefined);
    await this.term?.close();
    await this.store?.close();
  }

  private async tryToLead(): Promise<void> {
    const { seat, options } = this;
    try {
      this.store ??= await openLocalStore(seat.folder);
      this.term = await beginTerm(seat, await options.highWaterMark.follow(this.store));
    } catch (error) {
      if (isDiskFull(error) && hasCa(seat.folder)) return;
      throw explainLocal(seat.folder, error);
    }
    await options.onAddresses(this.term.caHash);
  }

  private async standBy(): Promise<void> {
    const { folder, front, peers, log } = this.seat;
    const { message } = diskIsFull(folder);
    const ca = await readCa(folder);
    front.serve(standbyServer(await this.seat.serverCert(ca), peers, () => message));
    log.error({}, `${message}; the manager takes over as soon as there is room`);
    await this.options.onAddresses(hashOfCa(ca));
  }

  private async waitForRoom(): Promise<void> {
    const { signal } = this.stopping;
    while (!this.term && (await sleep(RETRY_MS, true, { signal }).catch(() => false))) await this.tryToLead();
  }
}
