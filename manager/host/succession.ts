import type { Server } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { sameContent } from '../../shared/canonical.ts';
import { InputError, messageOf, Refusal } from '../../shared/errors.ts';
import { VERSION } from '../../shared/version.ts';
import { localTokenOf } from '../api/auth.ts';
import type { Cluster } from '../state/records.ts';
import { keepCompact } from '../store/etcd/compaction.ts';
import { Etcd, EtcdError } from '../store/etcd/connection.ts';
import { Candidacy, type Candidate, forgetMember, type Member, readElection } from '../store/etcd/election.ts';
import type { EtcdOptions } from '../store/etcd/options.ts';
import { openEtcdStore, RECORDS } from '../store/etcd/store.ts';
import type { Leadership } from '../store/etcd/writer.ts';
import { hasCa, hashOfCa, readCa } from './authority.ts';
import { fetchKeys, writeKeys } from './keys.ts';
import type { Seat } from './seat.ts';
import { standbyServer } from './standby.ts';
import { beginTerm, type Term } from './term.ts';

const LOOK_EVERY_MS = 250;
const LEADER_LOOKS_EVERY_MS = 500;

export interface SuccessionOptions {
  etcd: EtcdOptions;
  /** A manager token. */
  join: string | undefined;
  /** The manager has its keys, or has learnt of other managers. */
  onAddresses(caHash: string): Promise<void>;
}

/** Stands for election on etcd for as long as the manager runs, and leads whenever it is elected. */
export class Succession {
  /** Resolves when the manager leads, stands by, or has its keys and waits for etcd. */
  readonly started: Promise<void>;
  /** Rejects with what no waiting will mend. */
  readonly life: Promise<void>;
  private readonly seat: Seat;
  private readonly options: SuccessionOptions;
  private readonly self: Candidate;
  private readonly etcd: Etcd;
  private readonly stopping = new AbortController();
  private onStarted = (): void => undefined;
  private members: Member[] = [];
  /** The latest. It is kept, halted, for as long as no other manager is known to lead. */
  private term: Term | undefined;
  private standby: Server | undefined;
  private caHash: string | undefined;
  private trouble: string | undefined;

  constructor(seat: Seat, options: SuccessionOptions) {
    const { peers } = seat;
    const [own] = peers.localTokens.values();
    this.seat = seat;
    this.options = options;
    this.etcd = new Etcd(options.etcd);
    const localToken = own && { id: own.id, secretHash: own.secretHash };
    this.self = { addresses: [...peers.addresses], version: VERSION, localToken };
    peers.list = () => this.members.map(({ addresses, role, version }) => ({ addresses, role, version }));
    peers.forget = (manager) => forgetMember(this.etcd, manager).then(() => this.look().then(() => undefined));
    this.life = this.live().finally(() => this.etcd.close());
    this.started = new Promise((resolve, reject) => {
      this.onStarted = resolve;
      this.life.then(resolve, reject);
    });
  }

  get isLeading(): boolean {
    return this.term !== undefined && this.trouble === undefined;
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.life.catch(() => undefined);
  }

  private async live(): Promise<void> {
    const { signal } = this.stopping;
    try {
      do await this.standOnce().catch((error: unknown) => this.endure(error));
      while (await sleep(LOOK_EVERY_MS, true, { signal }).catch(() => false));
    } finally {
      await this.term?.close();
    }
  }

  /** A manager that has never been part of the cluster says at once that it can't be, as does one that etcd refuses. */
  private async endure(error: unknown): Promise<void> {
    const causes = [error, (error as Error).cause];
    const isPassing = causes.some((cause) => cause instanceof EtcdError || cause instanceof Refusal);
    const isNew = this.caHash === undefined;
    if (!isPassing || !hasCa(this.seat.folder) || (isNew && error instanceof EtcdError && error.isRefusal)) throw error;
    this.noteTrouble(messageOf(error));
    if (!this.term) await this.standBy();
  }

  private noteTrouble(cause: string): void {
    if (this.trouble === undefined) this.seat.log.warn({}, `this manager can't lead or stand by: ${cause}`);
    this.trouble = cause;
    this.term?.halt(cause);
  }

  /** Returns when the lease is lost, or the manager is stopped. */
  private async standOnce(): Promise<void> {
    await this.checkKeys();
    const candidacy = await Candidacy.open(this.etcd, this.self);
    const { ended } = candidacy;
    const over = AbortSignal.any([ended, this.stopping.signal]);
    const onLoss = (): void => this.noteTrouble(String(ended.reason));
    ended.addEventListener('abort', onLoss);
    let isLeader = false;
    try {
      do {
        // A look that fails ends nothing: the lease does that.
        const election = await this.look().catch(() => undefined);
        if (!election || over.aborted) continue;
        const leadership = await candidacy.claim(election.leader);
        if (isLeader && !leadership) candidacy.end("the leader's key was taken from etcd");
        else if (!leadership) await this.follow();
        else if (!isLeader) await this.lead(leadership);
        isLeader = leadership !== undefined;
      } while (
        await sleep(isLeader ? LEADER_LOOKS_EVERY_MS : LOOK_EVERY_MS, true, { signal: over }).catch(() => false)
      );
    } catch (error) {
      if (!ended.aborted) throw error;
    } finally {
      ended.removeEventListener('abort', onLoss);
      if (this.stopping.signal.aborted) await this.term?.close();
      else if (isLeader) this.term?.halt(this.trouble ?? 'it has lost its place as leader');
      await candidacy.resign();
    }
  }

  private async checkKeys(): Promise<void> {
    const { folder } = this.seat;
    const { join, etcd } = this.options;
    const record = await this.etcd.get(`${RECORDS}cluster/this`);
    const { caHash } = (record ? JSON.parse(record.value.toString()) : {}) as Partial<Cluster>;
    const where = `etcd at ${etcd.endpoints.join()}, under ${etcd.prefix},`;
    if (caHash === undefined) {
      if (record || (!hasCa(folder) && join === undefined)) return;
      throw new InputError(
        join === undefined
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

  private async look(): ReturnType<typeof readElection> {
    const { peers } = this.seat;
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
      if (this.caHash) await this.tellAddresses(this.caHash);
    }
    return election;
  }

  private async tellAddresses(caHash: string): Promise<void> {
    this.caHash = caHash;
    await this.options.onAddresses(caHash);
  }

  private async lead(leadership: Leadership): Promise<void> {
    const { seat, etcd } = this;
    await this.look();
    const store = await openEtcdStore(etcd, leadership);
    if (this.term) await this.standBy();
    this.term = await beginTerm(seat, store);
    if (leadership.ended.aborted) return this.term.halt(String(leadership.ended.reason));
    this.trouble = undefined;
    if (etcd.options.compacts !== false) void keepCompact(etcd, seat.log, leadership.ended);
    await this.tellAddresses(this.term.caHash);
    this.onStarted();
  }

  private async follow(): Promise<void> {
    // Two managers were started on an empty etcd, and the other is making the cluster.
    if (!hasCa(this.seat.folder)) return this.checkKeys();
    if (this.standby && !this.term && this.trouble === undefined) return;
    this.trouble = undefined;
    // The leader has to have seen this manager's local token before `berth up` uses it.
    if (!this.standby) await sleep(2 * LEADER_LOOKS_EVERY_MS);
    await this.standBy();
    this.seat.log.info({ addresses: this.self.addresses }, 'the manager is a standby');
  }

  private async standBy(): Promise<void> {
    const { folder, front, peers } = this.seat;
    const { term } = this;
    if (!this.standby) {
      const ca = await readCa(folder);
      this.standby = standbyServer(await this.seat.serverCert(ca), peers, () => this.trouble);
      await this.tellAddresses(hashOfCa(ca));
    }
    front.serve(this.standby);
    this.term = undefined;
    await term?.close();
    this.onStarted();
  }
}
