// How a manager comes to lead: at once on LMDB, which is here, or by election on etcd, which is in election.ts.

import { setTimeout as sleep } from 'node:timers/promises';
import type { ManagerView } from '../../shared/api/managers.ts';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { diskIsFull, isDiskFull } from '../../shared/util/fs.ts';
import { VERSION } from '../../shared/util/version.ts';
import type { Store } from '../store/store.ts';
import type { HighWaterMark } from './high-water-mark.ts';
import { explainLmdbDamage, openLocalStore } from './open.ts';
import { hasCa, hashOfCa, readCa } from './pki/authority.ts';
import type { ManagerProcess } from './process.ts';
import { standbyServer } from './standby.ts';
import { beginTerm, type Term } from './term.ts';

const RETRY_MS = 2000;

/** Begins and ends a manager's terms as leader, for as long as its process runs. */
export interface Leadership {
  /** Resolves once the manager answers on its port: as leader, as standby, or to say what it is waiting for. */
  readonly started: Promise<void>;
  /** Rejects with a failure that waiting won't fix. It may resolve while the manager still runs. */
  readonly ended: Promise<void>;
  readonly isLeading: boolean;
  listManagers(): ManagerView[];
  forgetManager(manager: ManagerView): Promise<void>;
  examineStore(): Promise<Finding[]>;
  stop(): Promise<void>;
}

export interface LeadershipOptions {
  highWaterMark: HighWaterMark;
  /** Called once the manager has the cluster's keys, and again whenever the list of managers changes. */
  onAddresses(caHash: string): Promise<void>;
}

/** The only manager of a cluster on LMDB. Beginning a term is a write, so on a full disk it waits for room. */
export class SoleLeader implements Leadership {
  readonly started: Promise<void>;
  readonly ended: Promise<void>;
  private readonly manager: ManagerProcess;
  private readonly options: LeadershipOptions;
  private readonly stopping = new AbortController();
  private store: Store | undefined;
  private term: Term | undefined;

  constructor(manager: ManagerProcess, options: LeadershipOptions) {
    this.manager = manager;
    this.options = options;
    this.started = this.tryToLead().then(() => (this.term ? undefined : this.standBy()));
    this.ended = this.started.then(() => this.waitForRoom());
    // `started` reports a failure to start.
    this.ended.catch(() => undefined);
  }

  get isLeading(): boolean {
    return this.term !== undefined;
  }

  listManagers(): ManagerView[] {
    return [{ addresses: this.manager.peers.addresses, role: 'leader', version: VERSION }];
  }

  async forgetManager(): Promise<void> {
    throw new Error('a cluster on LMDB has no other manager');
  }

  /** LMDB has no quota. Its disk is watched with the others. */
  async examineStore(): Promise<Finding[]> {
    return [];
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.ended.catch(() => undefined);
    await this.term?.close();
    await this.store?.close();
  }

  private async tryToLead(): Promise<void> {
    const { manager, options } = this;
    try {
      this.store ??= await openLocalStore(manager.folder);
      this.term = await beginTerm(manager, await options.highWaterMark.watch(this.store));
    } catch (error) {
      if (isDiskFull(error) && hasCa(manager.folder)) return;
      throw explainLmdbDamage(manager.folder, error);
    }
    await options.onAddresses(this.term.caHash);
  }

  private async standBy(): Promise<void> {
    const { folder, listener, log } = this.manager;
    const { message } = diskIsFull(folder);
    const ca = await readCa(folder);
    listener.serve(standbyServer(await this.manager.serverCert(ca), this.manager, () => message));
    log.error({}, `${message}; the manager takes over as soon as there is room`);
    await this.options.onAddresses(hashOfCa(ca));
  }

  private async waitForRoom(): Promise<void> {
    const { signal } = this.stopping;
    while (!this.term && (await sleep(RETRY_MS, true, { signal }).catch(() => false))) await this.tryToLead();
  }
}
