import type { Server } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { sameContent } from '../../shared/util/canonical.ts';
import { InputError, messageOf, Refusal } from '../../shared/util/errors.ts';
import { isDiskFull } from '../../shared/util/fs.ts';
import { VERSION } from '../../shared/util/version.ts';
import { localTokenOf } from '../api/auth.ts';
import { CLUSTER_KEY, readCluster } from '../store/codec.ts';
import { dropClearHistory, keepCompact } from '../store/etcd/compaction.ts';
import { Etcd, EtcdError } from '../store/etcd/connection.ts';
import {
  Candidacy,
  type Candidate,
  type Election,
  forgetMember,
  type Member,
  readElection,
} from '../store/etcd/election.ts';
import type { EtcdOptions } from '../store/etcd/options.ts';
import { readPosition } from '../store/etcd/position.ts';
import { openEtcdStore, RECORDS } from '../store/etcd/store.ts';
import type { Leadership } from '../store/etcd/writer.ts';
import type { Tenure, TenureOptions } from './alone.ts';
import { damageIn, openSealed, sealFormerStore } from './open.ts';
import { hasCa, hashOfCa, readCa } from './pki/authority.ts';
import { fetchKeys, writeKeys } from './pki/keys.ts';
import type { Seat } from './process.ts';
import { standbyServer } from './standby.ts';
import { beginTerm, type Term } from './term.ts';

const LOOK_EVERY_MS = 250;
const LEADER_LOOKS_EVERY_MS = 500;
/** After a failure that takes an operator to mend. Meanwhile another manager has its chance. */
const LASTING_PAUSE_MS = 2000;

export interface SuccessionOptions extends TenureOptions {
  etcd: EtcdOptions;
  /** A manager token. */
  join: string | undefined;
}

/** Stands for election on etcd for as long as the manager runs, and leads whenever it is elected. */
export class Succession implements Tenure {
  readonly started: Promise<void>;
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
  private lastCandidacy: Candidacy | undefined;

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
    await sealFormerStore(this.seat.folder, this.seat.log);
    try {
      do await this.standOnce().catch((error: unknown) => this.endure(error));
      while (await sleep(LOOK_EVERY_MS, true, { signal }).catch(() => false));
    } finally {
      await this.term?.close();
    }
  }

  /**
   * A manager that can't be part of the cluster says so as it starts. Later it only tells why it doesn't lead: with etcd
   * emptied or damaged, its memory may be the last copy of the state.
   */
  private async endure(failure: unknown): Promise<void> {
    const error = this.explain(failure);
    const causes = [error, (error as Error).cause];
    const isPassing = causes.some((cause) => cause instanceof EtcdError || cause instanceof Refusal);
    const canWait = (isPassing || isDiskFull(error)) && !(error instanceof EtcdError && error.isRefusal);
    if (!hasCa(this.seat.folder) || (this.caHash === undefined && !canWait)) throw error;
    const hint = this.term && !isPassing ? '. "berth backup" saves what this manager last knew' : '';
    this.noteTrouble(messageOf(error) + hint, !isPassing);
    if (!this.term) await this.standBy();
    if (!isPassing) await sleep(LASTING_PAUSE_MS, true, { signal: this.stopping.signal }).catch(() => false);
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

  private noteTrouble(cause: string, isLasting = false): void {
    if (this.trouble === undefined || (isLasting && cause !== this.trouble))
      this.seat.log[isLasting ? 'error' : 'warn']({}, `this manager can't lead or stand by: ${cause}`);
    this.trouble = cause;
    this.term?.halt(cause);
  }

  /** Returns when the lease is lost, or the manager is stopped. */
  private async standOnce(): Promise<void> {
    await this.checkKeys();
    // If etcd could not be told, the leader's key would stay with that one for a whole timeout after etcd is back.
    await this.lastCandidacy?.resign();
    const candidacy = await Candidacy.open(this.etcd, this.self);
    this.lastCandidacy = candidacy;
    const { ended } = candidacy;
    const over = AbortSignal.any([ended, this.stopping.signal]);
    const onLoss = (): void => this.noteTrouble(String(ended.reason));
    ended.addEventListener('abort', onLoss);
    let isLeader = false;
    try {
      do {
        // A look that fails ends nothing: the lease does that.
        const [election, hasState] = await Promise.all([
          this.look().catch(() => undefined),
          this.lookAtStore().catch(() => undefined),
        ]);
        if (!election || over.aborted) continue;
        if (!election.leases.includes(candidacy.lease)) candidacy.end('its keys are no longer in etcd');
        else if (isLeader && election.leader?.lease !== candidacy.lease)
          candidacy.end("the leader's key was taken from etcd");
        else if (isLeader && hasState === false) candidacy.end("the cluster's own record is no longer in etcd");
        if (isLeader || ended.aborted) continue;
        const leadership = await candidacy.claim(election.leader);
        await (leadership ? this.lead(leadership) : this.follow());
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
    const {
      where,
      options: { join },
    } = this;
    const record = await this.etcd.get(RECORDS + CLUSTER_KEY);
    const caHash = record && readCluster(record.value.toString()).caHash;
    if (caHash === undefined) {
      if (record || (!hasCa(folder) && join === undefined)) return;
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

  private async look(): Promise<Election> {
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

  /** Gives whether it holds a cluster. */
  private async lookAtStore(): Promise<boolean> {
    const { highWaterMark } = this.options;
    const position = await readPosition(this.etcd, highWaterMark.position);
    highWaterMark.pass(position);
    return position.epoch > 0;
  }

  private async tellAddresses(caHash: string): Promise<void> {
    this.caHash = caHash;
    await this.options.onAddresses(caHash);
  }

  private async lead(leadership: Leadership): Promise<void> {
    const { seat, etcd } = this;
    await this.look();
    const bare = await openEtcdStore(etcd, leadership);
    const sealed = await openSealed(seat.folder, bare, () => dropClearHistory(etcd, seat.log));
    const store = await this.options.highWaterMark.follow(sealed);
    const halted = this.term;
    this.term = await beginTerm(seat, store);
    await halted?.close();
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
