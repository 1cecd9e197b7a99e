// Finds out early that etcd is heading for its quota, at which it refuses all changes and elections.

import { once } from 'node:events';
import { get as getPlain, type IncomingMessage } from 'node:http';
import { get as getSecure } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { COMPACTION_REFUSED, mayCompact } from './compaction.ts';
import type { Etcd, EtcdOptions } from './connection.ts';

const TIMEOUT_MS = 3000;
/** The share of the quota from which a member counts as filling up. */
const WARN_AT = 0.6;

/** A member's size and quota. They are read from its metrics, since etcd's API has the quota only from 3.6. */
async function usageOf({ tls }: EtcdOptions, endpoint: string): Promise<{ bytes: number; quota: number }> {
  const options = { ...tls, agent: false, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const request = tls
    ? getSecure(`https://${endpoint}/metrics`, options)
    : getPlain(`http://${endpoint}/metrics`, options);
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  request.on('error', () => undefined);
  const metrics = await text(response);
  const read = (name: string): number => Number(new RegExp(`^${name} (\\S+)$`, 'm').exec(metrics)?.[1]);
  return { bytes: read('etcd_mvcc_db_total_size_in_bytes'), quota: read('etcd_server_quota_backend_bytes') };
}

/** There is no finding if no member shows its metrics. */
async function quotaFindings({ options }: Etcd): Promise<Finding[]> {
  const answers = await Promise.allSettled(
    options.endpoints.map(async (endpoint) => ({ endpoint, ...(await usageOf(options, endpoint)) })),
  );
  const [fullest] = answers
    .flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []))
    .filter(({ bytes, quota }) => bytes > 0 && quota > 0)
    .sort((a, b) => b.bytes / b.quota - a.bytes / a.quota);
  if (!fullest) return [];
  const { endpoint, bytes, quota } = fullest;
  const failure = bytes >= WARN_AT * quota && {
    problem: `etcd at ${endpoint} has used ${formatBytes(bytes)} of its quota of ${formatBytes(quota)}, at which it stops all changes and elections`,
    remedy: 'have its history compacted and run "etcdctl defrag --cluster", or raise its --quota-backend-bytes',
  };
  return [{ name: 'etcd quota', ...failure }];
}

async function compactionFindings(etcd: Etcd): Promise<Finding[]> {
  const name = 'etcd compaction';
  return mayCompact(etcd).then(
    (isAllowed) => [{ name, ...(!isAllowed && COMPACTION_REFUSED) }],
    () => [],
  );
}

/** The checks of etcd for `berth doctor` and for notifications. One that etcd didn't answer is left out. */
export async function examineEtcd(etcd: Etcd): Promise<Finding[]> {
  return (await Promise.all([compactionFindings(etcd), quotaFindings(etcd)])).flat();
}
