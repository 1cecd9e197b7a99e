import type { Server } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ManagerView } from '../../shared/api/managers.ts';
import type { Finding } from '../../shared/protocol/doctor.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import { InputError, messageOf, Refusal } from '../../shared/util/errors.ts';
import { isDiskFull } from '../../shared/util/fs.ts';
import { VERSION } from '../../shared/util/version.ts';
import { localTokenOf } from '../api/auth.ts';
import { CLUSTER_KEY, readCluster } from '../store/codec.ts';
import { checkMayCompact, dropClearHistory, keepCompact } from '../store/etcd/compaction.ts';
import type { EtcdOptions } from '../store/etcd/connection.ts';
import { Etcd, EtcdError } from '../store/etcd/connection.ts';
import {
  Candidacy,
  type Candidate,
  type Election,
  forgetMember,
  type Member,
  readElection,
} from '../store/etcd/election.ts';
import { examineEtcd } from '../store/etcd/quota.ts';
import { openEtcdStore, RECORDS, readPosition } from '../store/etcd/store.ts';
import type { Leadership as WriteLease } from '../store/etcd/writer.ts';
import type { Leadership, LeadershipOptions } from './leadership.ts';
import { damageIn, openSealed, sealRetiredLmdb } from './open.ts';
import { hasCa, hashOfCa, readCa } from './pki/authority.ts';
import { fetchKeys, writeKeys } from './pki/keys.ts';
import type { ManagerProcess } from './process.ts';
import { standbyServer } from './standby.ts';
import { beginTerm, type Term } from './term.ts';

const POLL_MS = 250;
const LEADER_POLL_MS = 500;
/** The pause after a failure that needs an operator. Meanwhile another manager has its chance to lead. */
const LASTING_FAILURE_PAUSE_MS = 2000;

export interface ElectionOptions extends LeadershipOptions {
  etcd: EtcdOptions;
  /** A manager token. */
  join: string | undefined;
}

/** Campaigns on etcd for as long as the manager runs. It leads whenever it is elected, and is a standby otherwise. */
export class EtcdElection implements Leadership {
  readonly started: Promise<void>;
  readonly ended: Promise<void>;
  private readonly manager: ManagerProcess;
  private readonly options: ElectionOptions;
  private readonly self: Candidate;
  private readonly etcd: Etcd;
  private readonly stopping = new AbortController();
  private onStarted = (): void => undefined;
  private members: Member[] = [];
  /** The latest term. After it ends it is kept, halted, to answer reads until another manager is known to lead. */
  private term: Term | undefined;
  private standby: Server | undefined;
  /** Set once the manager has come up, as leader or standby. */
  private caHash: string | undefined;
  /** Why the manager can neither lead nor stand by, if it can't. */
  private failure: string | undefined;
  private lastCandidacy: Candidacy | undefined;

  constructor(manager: ManagerProcess, options: ElectionOptions) {
    const { peers } = manager;
    const [own] = peers.localTokens.values();
    this.manager = manager;
    this.options = options;
    this.etcd = new Etcd(options.etcd);
    const localToken = own && { id: own.id, secretHash: own.secretHash };
    this.self = { addresses: [...peers.addresses], version: VERSION, localToken };
    this.ended = this.run().finally(() => this.etcd.close());
    this.started = new Promise((resolve, reject) => {
      this.onStarted = resolve;
      this.ended.then(resolve, reject);
    });
  }

  get isLeading(): boolean {
    return this.term !== undefined && this.failure === undefined;
  }

  listManagers(): ManagerView[] {
    return this.members.map(({ addresses, role, version }) => ({ addresses, role, version }));
  }

  async forgetManager(manager: ManagerView): Promise<void> {
    await forgetMember(this.etcd, manager);
    await this.readMembers();
  }

  examineStore(): Promise<Finding[]> {
    return examineEtcd(this.etcd);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.ended.catch(() => undefined);
  }

  private async run(): Promise<void> {
    const { signal } = this.stopping;
    await sealRetiredLmdb(this.manager.folder, this.manager.log);
    try {
      do await this.campaign().catch((error: unknown) => this.handleFailure(error));
      while (await sleep(POLL_MS, true, { signal }).catch(() => false));
    } finally {
      await this.term?.close();
    }
  }

  /**
   * A lasting failure at start-up ends the process. Later the manager stays up and says why it doesn't lead: with etcd
   * emptied or damaged, its memory may be the last copy of the state.
   */
  private async handleFailure(failure: unknown): Promise<void> {
    const error = this.explain(failure);
    const causes = [error, (error as Error).cause];
    const isTransient = causes.some((cause) => cause instanceof EtcdError || cause instanceof Refusal);
    const canWait = (isTransient || isDiskFull(error)) && !(error instanceof EtcdError && error.isRefusal);
    if (!hasCa(this.manager.folder) || (this.caHash === undefined && !canWait)) throw error;
    const hint = this.term && !isTransient ? '. "berth backup" saves what this manager last knew' : '';
    this.noteFailure(messageOf(error) + hint, !isTransient);
    if (!this.term) await this.serveAsStandby();
    if (!isTransient) await sleep(LASTING_FAILURE_PAUSE_MS, true, { signal: this.stopping.signal }).catch(() => false);
  }

  private get where(): string {
    const { endpoints, prefix } = this.options.etcd;
    return `etcd at ${endpoints.join()}, under ${prefix},`;
  }

  private explain(error: unknown): unknown {
    const damage = damageIn(error);
    const wayOut = 'Load a backup with "berth restore FILE" under another prefix';
    return damage ? new Error(`${this.where} holds a damaged cluster: ${damage.message}. ${wayOut}`) : error;
  }

  private noteFailure(cause: string, isLasting = false): void {
    if (this.failure === undefined || (isLasting && cause !== this.failure))
      this.manager.log[isLasting ? 'error' : 'warn']({}, `this manager can't lead or stand by: ${cause}`);
    this.failure = cause;
    this.term?.halt(cause);
  }

  /** Campaigns under one etcd lease. Returns when that lease is lost, or the manager is stopped. */
  private async campaign(): Promise<void> {
    await this.checkKeys();
    // The last resignation may not have reached etcd. The old lease would then keep the leader's key for a whole
    // timeout.
    await this.lastCandidacy?.resign();
    const candidacy = await Candidacy.open(this.etcd, this.self);
    this.lastCandidacy = candidacy;
    const { ended } = candidacy;
    const over = AbortSignal.any([ended, this.stopping.signal]);
    const onLoss = (): void => this.noteFailure(String(ended.reason));
    ended.addEventListener('abort', onLoss);
    let isLeader = false;
    try {
      do {
        // A failed read doesn't end the candidacy. Only the loss of the lease does.
        const [election, hasState] = await Promise.all([
          this.readMembers().catch(() => undefined),
          this.readStorePosition().catch(() => undefined),
        ]);
        if (!election || over.aborted) continue;
        if (!election.leases.includes(candidacy.lease)) candidacy.end('its keys are no longer in etcd');
        else if (isLeader && election.leader?.lease !== candidacy.lease)
          candidacy.end("the leader's key was taken from etcd");
        else if (isLeader && hasState === false) candidacy.end("the cluster's own record is no longer in etcd");
        if (isLeader || ended.aborted) continue;
        const leadership = await candidacy.claim(election.leader);
        await (leadership ? this.lead(leadership) : this.becomeStandby());
        isLeader = leadership !== undefined;
      } while (await sleep(isLeader ? LEADER_POLL_MS : POLL_MS, true, { signal: over }).catch(() => false));
    } catch (error) {
      if (!ended.aborted) throw error;
    } finally {
      ended.removeEventListener('abort', onLoss);
      if (this.stopping.signal.aborted) await this.term?.close();
      else if (isLeader) this.term?.halt(this.failure ?? 'it has lost its place as leader');
      await candidacy.resign();
    }
  }

  /** Throws unless this manager's keys are those of the cluster in etcd. A new standby fetches them from the leader. */
  private async checkKeys(): Promise<void> {
    const { folder } = this.manager;
    const {
      where,
      options: { join },
    } = this;
    const record = await this.etcd.get(RECORDS + CLUSTER_KEY);
    const caHash = record && readCluster(record.value.toString()).caHash;
    if (caHash === undefined) {
      if (record) return;
      if (!hasCa(folder) && join === undefined) return checkMayCompact(this.etcd);
      throw new InputError(
        hasCa(folder)
          ? `${where} holds no cluster, and ${folder} has the keys of one. Restore a backup into it, or remove that folder to start a new cluster`
          : `${where} holds no cluster to join; give the --store that the other managers have`,
      );
    }
    if (!hasCa(folder) && join === undefined)
      throw new InputError(
        `${where} holds a cluster; to be a standby, give --join with what "berth token manager" prints`,
      );
    const keys = hasCa(folder) || join === undefined ? undefined : await fetchKeys(join);
    if (hashOfCa(keys ? { key: keys.caKey, cert: keys.caCert } : await readCa(folder)) !== caHash)
      throw new InputError(`${where} holds another cluster than that of ${keys ? 'the token' : folder}`);
    if (keys) await writeKeys(folder, keys);
  }

  private async readMembers(): Promise<Election> {
    const { peers } = this.manager;
    const election = await readElection(this.etcd);
    this.members = election.members;
    const everyone = [...this.members, this.self];
    peers.localTokens.clear();
    for (const { localToken, addresses } of everyone)
      if (localToken) peers.localTokens.set(localToken.id, localTokenOf(localToken, addresses[0]));
    const addresses = [...new Set(everyone.flatMap((member) => member.addresses))];
    if (!sameContent(addresses, peers.addresses)) {
      peers.addresses.splice(0, Infinity, ...addresses);
      this.term?.announceManagers();
      if (this.caHash) await this.announceAddresses(this.caHash);
    }
    return election;
  }

  /** Advances the high-water mark, and returns whether etcd holds a cluster. */
  private async readStorePosition(): Promise<boolean> {
    const { highWaterMark } = this.options;
    const position = await readPosition(this.etcd, highWaterMark.position);
    highWaterMark.advance(position);
    return position.epoch > 0;
  }

  private async announceAddresses(caHash: string): Promise<void> {
    this.caHash = caHash;
    await this.options.onAddresses(caHash);
  }

  private async lead(leadership: WriteLease): Promise<void> {
    const { manager, etcd } = this;
    await this.readMembers();
    const bare = await openEtcdStore(etcd, leadership);
    const sealed = await openSealed(manager.folder, bare, () => dropClearHistory(etcd, manager.log));
    const store = await this.options.highWaterMark.watch(sealed);
    const halted = this.term;
    this.term = await beginTerm(manager, store);
    await halted?.close();
    if (leadership.ended.aborted) return this.term.halt(String(leadership.ended.reason));
    this.failure = undefined;
    if (etcd.options.compacts !== false) void keepCompact(etcd, manager.log, leadership.ended);
    await this.announceAddresses(this.term.caHash);
    this.onStarted();
  }

  private async becomeStandby(): Promise<void> {
    // Two managers were started on an empty etcd, and the other one is creating the cluster.
    if (!hasCa(this.manager.folder)) return this.checkKeys();
    if (this.standby && !this.term && this.failure === undefined) return;
    this.failure = undefined;
    // The leader must have read this manager's local token from etcd before `berth up` uses that token.
    if (!this.standby) await sleep(2 * LEADER_POLL_MS);
    await this.serveAsStandby();
    this.manager.log.info({ addresses: this.self.addresses }, 'the manager is a standby');
  }

  private async serveAsStandby(): Promise<void> {
    const { folder, listener } = this.manager;
    const { term } = this;
    if (!this.standby) {
      const ca = await readCa(folder);
      this.standby = standbyServer(await this.manager.serverCert(ca), this.manager, () => this.failure);
      await this.announceAddresses(hashOfCa(ca));
    }
    listener.serve(this.standby);
    this.term = undefined;
    await term?.close();
    this.onStarted();
  }
}
