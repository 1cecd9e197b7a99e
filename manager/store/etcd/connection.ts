import { isIP } from 'node:net';
import { checkServerIdentity } from 'node:tls';
import { Channel, type ChannelOptions, credentials } from '@grpc/grpc-js';
import { Etcd3, type IKeyValue, type IOptions, type IRequestOp } from 'etcd3';
import { parseAddress } from '../../../shared/util/address.ts';
import { messageOf } from '../../../shared/util/errors.ts';

/** Where an etcd is, and how to log in to it. */
export interface EtcdOptions {
  /** `HOST:PORT` of each member. */
  endpoints: string[];
  /** What all of the cluster's keys start with. It ends in a slash. */
  prefix: string;
  /** Undefined means plain text. With no `ca`, the CAs that Node trusts are used. */
  tls?: { ca?: Buffer | undefined; cert?: Buffer | undefined; key?: Buffer | undefined } | undefined;
  login?: { username: string; password: string } | undefined;
  /** How long a leader may be silent before another takes over. */
  leaderTimeoutMs?: number | undefined;
  /** Whether the leader compacts etcd's history. The default is true. */
  compacts?: boolean | undefined;
}

const CALL_TIMEOUT_MS = 2000;
const PAGE_TIMEOUT_MS = 10_000;
const PAGE_KEYS = 500;

/**
 * Errors that a retry won't cure, and what to tell the user. Any other failure may be temporary, or be one member's
 * alone.
 */
const REFUSALS: [pattern: RegExp, meaning: string][] = [
  [/database space exceeded/, 'etcd is over its quota; compact and defragment it, then run "etcdctl alarm disarm"'],
  [/too many operations/, 'etcd takes fewer than 128 operations a transaction; raise its --max-txn-ops'],
  [/request is too large|larger than max/, 'etcd takes requests of less than 1 MiB; raise its --max-request-bytes'],
  [/authentication failed/, 'etcd refused the user name or the password'],
  [/user name is empty/, 'etcd wants a user; give --etcd-user and --etcd-password-file'],
  [/authentication is not enabled/, 'etcd has no users; leave --etcd-user out'],
  [/permission denied/, "etcd's user may not read and write the cluster's keys"],
];

/**
 * A policy that turns off etcd3's own retries, and its circuit breaker, which would reject reads after a refused write.
 */
const JUST_ONCE = { execute: async (call: () => unknown) => call() } as NonNullable<
  IOptions['faultHandling']
>['global'] &
  object;

/** How to reach one member. It is plain data, so that it can be sent to another thread. */
export interface MemberAddress {
  endpoint: string;
  /** What its certificate must name. */
  host: string;
  channelOptions: ChannelOptions;
}

export function memberAddress({ tls }: EtcdOptions, endpoint: string): MemberAddress {
  const { host } = parseAddress(endpoint);
  return {
    endpoint,
    host,
    channelOptions: {
      'grpc.max_receive_message_length': -1,
      'grpc.enable_http_proxy': 0,
      'grpc.use_local_subchannel_pool': 1,
      // gRPC would send an IP address as the TLS server name, which Node 25 and later refuse.
      ...(tls && isIP(host) && { 'grpc.ssl_target_name_override': 'etcd.invalid' }),
    },
  };
}

/** The part of etcd3's client that logs in. It has no public counterpart. */
interface Authenticating {
  pool: { authenticator: { getCredentialsFromHost(): Promise<string> } };
}

/** A client of one member. The lease thread's script makes its own in the same way. */
function clientOf(options: EtcdOptions, endpoint: string): Etcd3 {
  const { tls, login } = options;
  const { host, channelOptions } = memberAddress(options, endpoint);
  const security = tls
    ? credentials.createSsl(tls.ca, tls.key, tls.cert, {
        checkServerIdentity: (_sent, cert) => checkServerIdentity(host, cert),
      })
    : credentials.createInsecure();
  const grpcOptions = { channelFactoryOverride: () => new Channel(endpoint, security, channelOptions) };
  const client = new Etcd3({
    hosts: endpoint,
    grpcOptions,
    auth: login,
    faultHandling: { global: JUST_ONCE, host: () => JUST_ONCE },
  });
  if (!login) return client;
  // etcd3 would log in over a channel that has none of these options, shares a back-off of up to two minutes, and is
  // never closed.
  (client as unknown as Authenticating).pool.authenticator.getCredentialsFromHost = async () => {
    const anonymous = clientOf({ ...options, login: undefined }, endpoint);
    const { token } = await anonymous.auth
      .authenticate({ name: login.username, password: login.password }, { deadline: Date.now() + CALL_TIMEOUT_MS })
      .finally(() => anonymous.close());
    return token;
  };
  return client;
}

export class EtcdError extends Error {
  /** True if etcd answered with an error that a retry won't cure. */
  readonly isRefusal: boolean;

  constructor(message: string, isRefusal: boolean) {
    super(message);
    this.isRefusal = isRefusal;
  }
}

export type Ask<Answer> = (client: Etcd3, options: { deadline: number }) => Promise<Answer>;

/**
 * A connection to an etcd cluster, under Berth's key prefix. It uses one member for as long as that answers, and then
 * the next. etcd3's own pool picks members at random, so with one of three frozen, a third of all calls would time out.
 */
export class Etcd {
  readonly options: EtcdOptions;
  private current: { index: number; client: Etcd3 };

  constructor(options: EtcdOptions) {
    this.options = options;
    this.current = this.connect(0);
  }

  key(name: string): Buffer {
    return Buffer.from(this.options.prefix + name);
  }

  /** The range of all keys that start with `prefix`. */
  span(prefix: string): { key: Buffer; range_end: Buffer } {
    return { key: this.key(prefix), range_end: Buffer.concat([this.key(prefix), Buffer.of(0xff)]) };
  }

  /** An entry's key without the cluster's prefix. */
  nameOf({ key }: IKeyValue): string {
    return key.subarray(Buffer.byteLength(this.options.prefix)).toString();
  }

  put(name: string, value: string | Buffer, lease?: string): IRequestOp {
    return { request_put: { key: this.key(name), value: Buffer.from(value), lease } };
  }

  /** Makes a request, trying each member at most once, so the request must be safe to repeat. Throws EtcdError. */
  async ask<Answer>(ask: Ask<Answer>, timeoutMs = CALL_TIMEOUT_MS): Promise<Answer> {
    const { endpoints } = this.options;
    const causes = new Map<string | undefined, string>();
    for (const _attempt of endpoints) {
      const { index, client } = this.current;
      try {
        return await ask(client, { deadline: Date.now() + timeoutMs });
      } catch (error) {
        if (error instanceof EtcdError) throw error;
        const refusal = REFUSALS.find(([pattern]) => pattern.test(messageOf(error)));
        if (refusal) throw new EtcdError(refusal[1], true);
        causes.set(endpoints[index], causeOf(error));
        // Make a new client even for a lone member, since the old one would back off for up to two minutes. A
        // concurrent request may have done so already.
        if (this.current.client !== client) continue;
        this.current = this.connect((index + 1) % endpoints.length);
        client.close();
      }
    }
    const tried = [...causes].map(([endpoint, cause]) => `${endpoint}: ${cause}`).join('; ');
    throw new EtcdError(`etcd can't be reached (${tried})`, false);
  }

  /**
   * Reads a prefix page by page. Each page is read at the latest revision, which a compaction can't remove. The pages
   * agree because only the leader writes.
   */
  async list(prefix: string, keysOnly = false): Promise<IKeyValue[]> {
    const all: IKeyValue[] = [];
    const request = { ...this.span(prefix), limit: PAGE_KEYS, keys_only: keysOnly };
    for (;;) {
      const { kvs, more } = await this.ask((client, options) => client.kv.range(request, options), PAGE_TIMEOUT_MS);
      all.push(...kvs);
      const last = kvs.at(-1);
      if (!more || !last) return all;
      request.key = Buffer.concat([last.key, Buffer.of(0)]);
    }
  }

  async get(name: string): Promise<IKeyValue | undefined> {
    return (await this.ask((client, options) => client.kv.range({ key: this.key(name) }, options))).kvs[0];
  }

  close(): void {
    this.current.client.close();
  }

  private connect(index: number): Etcd['current'] {
    return { index, client: clientOf(this.options, this.options.endpoints[index] ?? '') };
  }
}

function causeOf(error: unknown): string {
  const message = messageOf(error);
  if (/DEADLINE_EXCEEDED/.test(message)) return 'no answer, or no quorum';
  const code = /\b(ECONN\w+|E\w+UNREACH)\b/.exec(message)?.[1];
  // The gRPC library drops the cause of a failed TLS handshake.
  if (!code && /No connection established/.test(message))
    return 'the handshake failed; check the certificates, and that both sides use TLS or neither';
  return code ?? message.replace(/^\d+ \w+: /, '').slice(0, 300);
}
