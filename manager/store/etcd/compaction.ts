import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../../shared/errors.ts';
import type { Log } from '../../../shared/log.ts';
import type { Etcd } from './connection.ts';

const EVERY_MS = 300_000;

/**
 * etcd keeps every old value until it is told otherwise, and would fill its quota with them. This drops what was already
 * history one period ago, so that other programs' watches have that long to keep up.
 */
export async function keepCompact(etcd: Etcd, log: Log, signal: AbortSignal, everyMs = EVERY_MS): Promise<void> {
  let seen: string | undefined;
  let compacted: string | undefined;
  do {
    try {
      const [revision, probe] = [seen, { key: etcd.key('') }];
      seen = (await etcd.ask((client, options) => client.kv.range(probe, options))).header.revision;
      if (revision === compacted) continue;
      compacted = revision;
      await etcd.ask((client, options) =>
        client.kv.compact({ revision }, options).catch((error: unknown) => {
          if (!/has been compacted/.test(messageOf(error))) throw error;
        }),
      );
    } catch (error) {
      if (!signal.aborted) log.warn({}, `can't compact etcd's history: ${messageOf(error)}`);
    }
  } while (await sleep(everyMs, true, { signal }).catch(() => false));
}
