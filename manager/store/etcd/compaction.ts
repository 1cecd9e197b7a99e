// Compacts etcd's history, which keeps every old value until it is told otherwise.

import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../../shared/util/errors.ts';
import type { Log } from '../../../shared/util/log.ts';
import { type Etcd, EtcdError } from './connection.ts';

const EVERY_MS = 300_000;
/** That is so since 3.4.42, 3.5.28 and 3.6.9. */
const NEEDS_ROOT =
  'etcd lets only its root role compact, and will stop all changes at its quota; give etcd --auto-compaction-retention=10m, and the managers --etcd-compact off';

async function latestRevision(etcd: Etcd): Promise<string> {
  return (await etcd.ask((client, options) => client.kv.range({ key: etcd.key('') }, options))).header.revision;
}

async function compact(etcd: Etcd, revision: string | undefined): Promise<void> {
  await etcd.ask((client, options) =>
    client.kv.compact({ revision }, options).catch((error: unknown) => {
      if (/permission denied/.test(messageOf(error))) throw new EtcdError(NEEDS_ROOT, true);
      if (!/has been compacted/.test(messageOf(error))) throw error;
    }),
  );
}

/**
 * Drops the history from before the records were sealed, and warns of the clear copies that only etcd's operator can
 * remove.
 */
export async function dropClearHistory(etcd: Etcd, log: Log): Promise<void> {
  const isCompacted =
    etcd.options.compacts !== false &&
    (await latestRevision(etcd)
      .then((revision) => compact(etcd, revision))
      .then(
        () => true,
        () => false,
      ));
  const where = isCompacted ? "etcd's own files" : "etcd's history and its own files";
  const step = 'see "Clear copies in etcd" in docs/high-availability.md';
  log.warn({}, `the records in etcd are now sealed, but ${where} still hold them in clear; ${step}`);
}

/**
 * Compacts periodically until `signal` is aborted, so that old values don't fill etcd's quota. Each round keeps the
 * last period's history, which gives other programs' watches that long to catch up.
 */
export async function keepCompact(etcd: Etcd, log: Log, signal: AbortSignal, everyMs = EVERY_MS): Promise<void> {
  let seen: string | undefined;
  let compacted: string | undefined;
  do {
    try {
      const revision = seen;
      seen = await latestRevision(etcd);
      if (revision === compacted) continue;
      compacted = revision;
      await compact(etcd, revision);
    } catch (error) {
      if (!signal.aborted) log.warn({}, `can't compact etcd's history: ${messageOf(error)}`);
    }
  } while (await sleep(everyMs, true, { signal }).catch(() => false));
}
