// Keeps a busy leader's lease alive. Deciding or loading very many tasks can block the main thread for longer than the
// lease lasts, and would then do the same to each next leader. A process that is frozen stops both threads.

import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { type EtcdOptions, memberAddress } from './connection.ts';

/** A main thread that is busy for longer than this is taken to be stuck, and loses the lease. */
const MAX_BUSY_MS = 60_000;

/** Indexes of the shared times: when the main thread was last free, and when the last good renewal was sent. */
const [FREE_AT, RENEWED_AT] = [0, 1];

/** The thread's script. It asks every member at once, each time on a new connection, since any may be frozen. */
const THREAD = `
  const { libraries, members, tls, login, leaseId, times, everyMs, maxBusyMs } = require('node:worker_threads').workerData;
  const [{ Etcd3 }, grpc] = libraries.map((path) => require(path));
  const nowMs = () => process.hrtime.bigint() / 1000000n;
  // A Buffer reaches a thread as a Uint8Array, which gRPC refuses.
  const pems = tls && [tls.ca, tls.key, tls.cert].map((bytes) => bytes && Buffer.from(bytes));
  async function renew({ endpoint, host, channelOptions }) {
    const sentAtMs = nowMs();
    const checkServerIdentity = (_sent, cert) => require('node:tls').checkServerIdentity(host, cert);
    const security = tls ? grpc.credentials.createSsl(...pems, { checkServerIdentity }) : grpc.credentials.createInsecure();
    const channelOverride = new grpc.Channel(endpoint, security, channelOptions);
    setTimeout(() => channelOverride.close(), 3 * everyMs);
    let token;
    const callInvocationTransformer = (call) => {
      if (token) call.metadata.set('token', token);
      return call;
    };
    const client = new Etcd3({ hosts: endpoint, grpcOptions: { channelOverride, callInvocationTransformer } });
    const options = { deadline: Date.now() + 3 * everyMs };
    // Since 3.4.42, 3.5.28 and 3.6.9, an etcd that has users renews no lease for a caller who is not logged in.
    if (login) ({ token } = await client.auth.authenticate({ name: login.username, password: login.password }, options));
    const stream = await client.leaseClient.leaseKeepAlive(options);
    stream.on('error', () => {}).on('data', ({ TTL }) => {
      if (Number(TTL) > 0 && sentAtMs > Atomics.load(times, ${RENEWED_AT})) Atomics.store(times, ${RENEWED_AT}, sentAtMs);
    });
    stream.end({ ID: leaseId });
  }
  setInterval(() => {
    const busyMs = Number(nowMs() - Atomics.load(times, ${FREE_AT}));
    if (busyMs > everyMs && busyMs < maxBusyMs) for (const member of members) renew(member).catch(() => {});
  }, everyMs / 2);`;

const nowMs = (): bigint => process.hrtime.bigint() / 1_000_000n;

export interface Lease {
  id: string;
  ttlMs: number;
  renewEveryMs: number;
}

/**
 * Starts a thread that renews the lease whenever the main thread is too busy to, until `until` is aborted. Returns a
 * function that tells how many milliseconds the thread's latest renewal has left.
 */
export function renewWhileBusy(
  etcd: EtcdOptions,
  lease: Lease,
  until: AbortSignal,
  maxBusyMs = MAX_BUSY_MS,
): () => number {
  const times = new BigInt64Array(new SharedArrayBuffer(16));
  const markFree = (): bigint => Atomics.store(times, FREE_AT, nowMs());
  markFree();
  const workerData = {
    libraries: ['etcd3', '@grpc/grpc-js'].map((name) => createRequire(import.meta.url).resolve(name)),
    members: etcd.endpoints.map((endpoint) => memberAddress(etcd, endpoint)),
    tls: etcd.tls,
    login: etcd.login,
    leaseId: lease.id,
    everyMs: lease.renewEveryMs,
    times,
    maxBusyMs,
  };
  // The thread allocates little, and a small young generation saves about 6 MiB.
  const resourceLimits = { maxYoungGenerationSizeMb: 1 };
  const thread = new Worker(THREAD, {
    eval: true,
    workerData,
    resourceLimits,
    execArgv: ['--no-deprecation'],
    env: {},
  });
  // If the thread fails, the main thread's own renewals go on.
  thread.on('error', () => undefined);
  const pulse = setInterval(markFree, lease.renewEveryMs / 2);
  until.addEventListener('abort', () => {
    clearInterval(pulse);
    void thread.terminate();
  });
  return () => lease.ttlMs - Number(nowMs() - Atomics.load(times, RENEWED_AT));
}
