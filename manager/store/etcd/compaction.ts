// Compacts etcd's history, which keeps every old value until it is told otherwise.

import { setTimeout as sleep } from 'node:timers/promises';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import type { Log } from '../../../shared/util/log.ts';
import { type Etcd, EtcdError } from './connection.ts';

const EVERY_MS = 300_000;
/** That is so since 3.4.42, 3.5.28 and 3.6.9. */
export const COMPACTION_REFUSED = {
  problem: 'etcd lets only its root role compact, so its history will grow until its quota stops all changes',
  remedy: 'give etcd --auto-compaction-retention=10m, and the managers --etcd-compact off',
};
const NEEDS_ROOT = `${COMPACTION_REFUSED.problem}; ${COMPACTION_REFUSED.remedy}`;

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
 * False if the leader is to compact, and etcd doesn't let it. It asks for a compaction up to the first revision, which
 * drops nothing.
 */
export async function mayCompact(etcd: Etcd): Promise<boolean> {
  try {
    if (etcd.options.compacts !== false) await compact(etcd, '1');
    return true;
  } catch (error) {
    if (messageOf(error) === NEEDS_ROOT) return false;
    throw error;
  }
}

/** Refuses to begin a cluster whose history nothing would compact. One that exists is only warned. */
export async function checkMayCompact(etcd: Etcd): Promise<void> {
  if (!(await mayCompact(etcd))) throw new InputError(NEEDS_ROOT);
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
