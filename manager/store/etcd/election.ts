// Leader election on etcd. Each manager holds a lease, and the one whose lease is on the leader key leads.

import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { IKeyValue } from 'etcd3';
import { messageOf } from '../../../shared/util/errors.ts';
import type { Etcd } from './connection.ts';
import { renewWhileBusy } from './lease-thread.ts';
import { LEADER_KEY, type Leadership } from './writer.ts';

/**
 * Chosen so that a failover takes under 8 s, with the half second that etcd may take to notice, and the agents' redial.
 */
const DEFAULT_LEADER_TIMEOUT_MS = 4000;
const RENEWALS_PER_TIMEOUT = 4;

const ELECTION = 'election/';
/**
 * Every manager that has run, by its first address. These keys have no lease, so clients keep the address of a manager
 * that is down.
 */
const KNOWN = `${ELECTION}known/`;
/** The managers that are running, by lease id. */
const ALIVE = `${ELECTION}alive/`;

/** What a manager publishes about itself. */
export interface Candidate {
  addresses: string[];
  version: string;
  /** The admin token in this manager's data directory. The leader accepts it for as long as this manager runs. */
  localToken?: { id: string; secretHash: string };
}

export interface Member extends Candidate {
  role: 'leader' | 'standby' | 'down';
}

const nameOf = ({ addresses }: Candidate): string => addresses[0] ?? '';

/** The election's keys, as read at one moment. */
export interface Election {
  /** The leader comes first. */
  members: Member[];
  leader: IKeyValue | undefined;
  /** The lease ids of the running managers. */
  leases: string[];
}

/** Skips a damaged entry, which would otherwise keep every manager from being elected. */
function readCandidate(value: Buffer): Candidate[] {
  try {
    const candidate = JSON.parse(value.toString());
    return Array.isArray(candidate.addresses) ? [candidate] : [];
  } catch {
    return [];
  }
}

export async function readElection(etcd: Etcd): Promise<Election> {
  const { kvs } = await etcd.ask((client, options) => client.kv.range(etcd.span(ELECTION), options), 1000);
  const leader = kvs.find((entry) => etcd.nameOf(entry) === LEADER_KEY);
  const under = (prefix: string): IKeyValue[] => kvs.filter((entry) => etcd.nameOf(entry).startsWith(prefix));
  const membersUnder = (prefix: string, role: Member['role']): Member[] =>
    under(prefix).flatMap(({ value, lease }) =>
      readCandidate(value).map((candidate) => ({ ...candidate, role: lease === leader?.lease ? 'leader' : role })),
    );
  const alive = membersUnder(ALIVE, 'standby').sort(
    (a, b) => Number(b.role === 'leader') - Number(a.role === 'leader'),
  );
  const names = new Set(alive.map(nameOf));
  const members = [...alive, ...membersUnder(KNOWN, 'down').filter((known) => !names.has(nameOf(known)))];
  return { leader, members, leases: under(ALIVE).map(({ lease }) => lease) };
}

export async function forgetMember(etcd: Etcd, member: Candidate): Promise<void> {
  await etcd.ask((client, options) => client.kv.deleteRange({ key: etcd.key(KNOWN + nameOf(member)) }, options));
}

/** One lease on etcd, and with it the chance to lead. The candidacy ends when the lease can't be renewed in time. */
export class Candidacy {
  /** Aborted, with the cause, when the candidacy ends. */
  readonly ended: AbortSignal;
  readonly lease: string;
  private readonly controller = new AbortController();
  private readonly etcd: Etcd;
  private readonly ttlMs: number;
  private threadLeftMs: (() => number) | undefined;

  private constructor(etcd: Etcd, lease: string, ttlMs: number) {
    this.ttlMs = ttlMs;
    this.etcd = etcd;
    this.lease = lease;
    this.ended = this.controller.signal;
  }

  /**
   * Takes a lease, and keeps renewing it. With no `candidate`, as for a restore, the holder is not listed as a manager.
   */
  static async open(etcd: Etcd, candidate?: Candidate): Promise<Candidacy> {
    const wanted = { TTL: Math.ceil((etcd.options.leaderTimeoutMs ?? DEFAULT_LEADER_TIMEOUT_MS) / 1000) };
    const { ID, TTL } = await etcd.ask((client, options) => client.leaseClient.leaseGrant(wanted, options));
    if (candidate) {
      const known = JSON.stringify({ ...candidate, localToken: undefined });
      const success = [etcd.put(KNOWN + nameOf(candidate), known), etcd.put(ALIVE + ID, JSON.stringify(candidate), ID)];
      await etcd.ask((client, options) => client.kv.txn({ success }, options));
    }
    const candidacy = new Candidacy(etcd, ID, Number(TTL) * 1000);
    void candidacy.keepAlive();
    return candidacy;
  }

  /**
   * Tries to take the leader key if `leader`, its last known entry, is undefined. Returns the leadership if this
   * candidacy holds the key.
   */
  async claim(leader: IKeyValue | undefined): Promise<Leadership | undefined> {
    const { etcd, lease, ended } = this;
    if (!leader) {
      const compare = [{ key: etcd.key(LEADER_KEY), target: 'Create', result: 'Equal', create_revision: 0 } as const];
      await etcd.ask((client, options) =>
        client.kv.txn({ compare, success: [etcd.put(LEADER_KEY, '', lease)] }, options),
      );
    }
    const key = leader ?? (await etcd.get(LEADER_KEY));
    if (key?.lease !== lease) return undefined;
    const held = { id: lease, ttlMs: this.ttlMs, renewEveryMs: this.ttlMs / RENEWALS_PER_TIMEOUT };
    if (!ended.aborted) this.threadLeftMs ??= renewWhileBusy(etcd.options, held, ended);
    return { revision: key.create_revision, ended, end: (cause) => this.end(cause) };
  }

  end(cause: string): void {
    this.controller.abort(cause);
  }

  /**
   * Revokes the lease, so that another manager can take over at once. If etcd can't be reached, the lease expires by
   * itself.
   */
  async resign(): Promise<void> {
    this.end('this manager has resigned');
    const revoke = { ID: this.lease };
    await this.etcd
      .ask((client, options) => client.leaseClient.leaseRevoke(revoke, options), 500)
      .catch(() => undefined);
  }

  private async keepAlive(): Promise<void> {
    const everyMs = this.ttlMs / RENEWALS_PER_TIMEOUT;
    let cause = 'etcd has not renewed its lease';
    let expiry: NodeJS.Timeout | undefined;
    // A leader that is cut off from etcd must drop its agents before another can be elected, so it times the lease
    // itself. Renewals by the lease thread count too.
    const expireIn = (leftMs: number): void => {
      clearTimeout(expiry);
      if (leftMs <= 0) this.end(cause);
      else if (!this.ended.aborted) expiry = setTimeout(() => expireIn(this.threadLeftMs?.() ?? 0), leftMs);
    };
    expireIn(this.ttlMs);
    this.ended.addEventListener('abort', () => clearTimeout(expiry));
    for (let waitMs = everyMs; await sleep(waitMs, true, { signal: this.ended }).catch(() => false); ) {
      try {
        if (await this.renew(everyMs)) expireIn(this.ttlMs);
        else this.end('its lease on etcd ran out');
        waitMs = everyMs;
      } catch (error) {
        cause = messageOf(error);
        waitMs = everyMs / 10;
      }
    }
  }

  private renew(timeoutMs: number): Promise<boolean> {
    return this.etcd.ask(async (client, options) => {
      const stream = await client.leaseClient.leaseKeepAlive(options);
      stream.on('error', () => undefined).write({ ID: this.lease });
      const [{ TTL }] = await once(stream as unknown as NodeJS.EventEmitter, 'data').finally(() => stream.cancel());
      return Number(TTL) > 0;
    }, timeoutMs);
  }
}
