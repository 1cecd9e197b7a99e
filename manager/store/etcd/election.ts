import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { IKeyValue } from 'etcd3';
import { messageOf } from '../../../shared/util/errors.ts';
import type { Etcd } from './connection.ts';
import { standIn } from './stand-in.ts';
import { LEADER_KEY, type Leadership } from './writer.ts';

/** With the half second that etcd may take to notice, and the agents' redial, a failover stays within 8 s. */
export const DEFAULT_LEADER_TIMEOUT_MS = 4000;
const RENEWALS_PER_TIMEOUT = 4;

const ELECTION = 'election/';
/** By first address. They outlast their process, so that clients keep the address of a manager that is down. */
const KNOWN = `${ELECTION}known/`;
/** By lease. */
const ALIVE = `${ELECTION}alive/`;

export interface Candidate {
  addresses: string[];
  version: string;
  /** Of the admin token in its data directory, which the leader takes for as long as this manager runs. */
  localToken?: { id: string; secretHash: string };
}

export interface Member extends Candidate {
  role: 'leader' | 'standby' | 'down';
}

const nameOf = ({ addresses }: Candidate): string => addresses[0] ?? '';

export interface Election {
  /** The leader first. */
  members: Member[];
  leader: IKeyValue | undefined;
  /** Of the managers that run. */
  leases: string[];
}

/** One that is damaged is left out, or it would keep all the others from being elected. */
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

/** One lease on etcd, and with it the chance to lead. It ends when it can't be renewed in time. */
export class Candidacy {
  /** Aborted with the cause. */
  readonly ended: AbortSignal;
  readonly lease: string;
  private readonly controller = new AbortController();
  private readonly etcd: Etcd;
  private readonly ttlMs: number;
  private standInLeftMs: (() => number) | undefined;

  private constructor(etcd: Etcd, lease: string, ttlMs: number) {
    this.ttlMs = ttlMs;
    this.etcd = etcd;
    this.lease = lease;
    this.ended = this.controller.signal;
  }

  /** Without a candidate, it is no manager that others should hear of. */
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

  /** Takes the leader's key if nobody has it, as of `leader`. Gives the leadership if the key is this candidacy's. */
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
    if (!ended.aborted) this.standInLeftMs ??= standIn(etcd.options, held, ended);
    return { revision: key.create_revision, ended, end: (cause) => this.end(cause) };
  }

  end(cause: string): void {
    this.controller.abort(cause);
  }

  /** Lets another take over at once. If etcd can't be told, the lease runs out by itself. */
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
    // A leader that is cut off from etcd has to let its agents go by the time that another can be elected.
    const expireIn = (leftMs: number): void => {
      clearTimeout(expiry);
      if (leftMs <= 0) this.end(cause);
      else if (!this.ended.aborted) expiry = setTimeout(() => expireIn(this.standInLeftMs?.() ?? 0), leftMs);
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
