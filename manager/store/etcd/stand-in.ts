import { Worker } from 'node:worker_threads';
import type { EtcdOptions } from './connection.ts';

/** A main thread that is busy for longer is taken to be stuck, and loses the lease. */
const MAX_BUSY_MS = 60_000;

/** It makes its one gRPC call by hand, since the client library would cost the thread 30 MiB. */
const THREAD = `
  const { connect } = require('node:http2');
  const { times, urls, tls, request, granted, everyMs, maxBusyMs } = require('node:worker_threads').workerData;
  const nowMs = () => process.hrtime.bigint() / 1000000n;
  function renew(url) {
    const sentAtMs = nowMs();
    const session = connect(url, tls).on('error', () => {});
    setTimeout(() => session.destroy(), 3 * everyMs);
    const headers = { ':method': 'POST', ':path': '/etcdserverpb.Lease/LeaseKeepAlive', 'content-type': 'application/grpc', te: 'trailers' };
    session.request(headers).on('error', () => {}).on('data', (answer) => {
      if (answer.subarray(-granted.length).equals(granted) && sentAtMs > Atomics.load(times, 1)) Atomics.store(times, 1, sentAtMs);
    }).end(request);
  }
  setInterval(() => {
    const busyMs = Number(nowMs() - Atomics.load(times, 0));
    if (busyMs > everyMs && busyMs < maxBusyMs) urls.forEach(renew);
  }, everyMs / 2);`;

const nowMs = (): bigint => process.hrtime.bigint() / 1_000_000n;

/** A whole number as a field of a protocol buffer. */
function field(number: number, value: bigint): number[] {
  const bytes = [number << 3];
  let rest = BigInt.asUintN(64, value);
  for (; rest > 127n; rest >>= 7n) bytes.push(Number(rest & 127n) | 128);
  return [...bytes, Number(rest)];
}

export interface Lease {
  id: string;
  ttlMs: number;
  renewEveryMs: number;
}

/**
 * Renews a lease from another thread, only while the main one is busy. Deciding or loading very many tasks can outlast
 * the lease on a small machine, and would do so again for each next leader. A process that is frozen stops both.
 * Gives a function that tells how much of the lease its renewals have left.
 */
export function standIn(etcd: EtcdOptions, lease: Lease, until: AbortSignal, maxBusyMs = MAX_BUSY_MS): () => number {
  /** When the main thread was last free, and when the latest renewal that counted was sent. */
  const times = new BigInt64Array(new SharedArrayBuffer(16)).fill(nowMs(), 0, 1);
  const id = field(1, BigInt(lease.id));
  const workerData = {
    ...{ times, maxBusyMs, everyMs: lease.renewEveryMs },
    urls: etcd.endpoints.map((endpoint) => `${etcd.tls ? 'https' : 'http'}://${endpoint}`),
    tls: { ca: etcd.tls?.ca?.toString(), cert: etcd.tls?.cert?.toString(), key: etcd.tls?.key?.toString() },
    request: Uint8Array.of(0, 0, 0, 0, id.length, ...id),
    // How the answer ends for a lease that is still there.
    granted: Uint8Array.from(field(3, BigInt(lease.ttlMs / 1000))),
  };
  // Without it, the main thread's own renewals go on.
  const thread = new Worker(THREAD, { eval: true, workerData, execArgv: [], env: {} }).on('error', () => undefined);
  const pulse = setInterval(() => Atomics.store(times, 0, nowMs()), lease.renewEveryMs / 2);
  until.addEventListener('abort', () => {
    clearInterval(pulse);
    void thread.terminate();
  });
  return () => lease.ttlMs - Number(nowMs() - Atomics.load(times, 1));
}
