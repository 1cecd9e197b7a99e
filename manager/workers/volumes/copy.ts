import type { MoveView } from '../../../shared/api/volumes.ts';
import type { Call } from '../../../shared/protocol/call.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { MARKS_SINCE } from '../../../shared/protocol/volume-marks.ts';
import {
  type CopyMethod,
  DIGEST_VOLUME,
  EXAMINE_VOLUME,
  RECEIVE_COPY,
  SEAL_COPY,
  SEND_VOLUME,
} from '../../../shared/protocol/volumes.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { withDeadline } from '../../../shared/util/wait.ts';
import type { ApiParts } from '../../api/context.ts';
import { partedAtMs } from '../../core/commands/restore/history.ts';
import { holdFor } from '../../core/commands/restore/hold.ts';
import type { Node } from '../../core/state/records.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { inspectCopy } from './copy-state.ts';
import { pause } from './pause.ts';
import type { Transfers } from './transfers.ts';

const EXAMINE_TIMEOUT_MS = 45_000;
/** When one end fails, the other gets this long to tell what it saw. */
const LAST_WORDS_MS = 2000;
/** What an end says when it was the other that failed. */
const HEARSAY = /aborted|premature close|no answer from the manager|transfer was|ECONNRESET|EPIPE|unexpected EOF/i;

export type CopyProgress = Pick<MoveView, 'state' | 'copiedBytes' | 'reason' | 'warnings'>;

export interface Route {
  volumes: string[];
  from: Node;
  to: Node;
}

interface Survey {
  method: CopyMethod;
  labels: Map<string, Record<string, string>>;
  warnings: string[];
}

/** Asks both nodes, and refuses what can't be copied. `tasks` says whether the volumes' tasks may still be running. */
export async function examineRoute(
  parts: ApiParts,
  { volumes, from, to }: Route,
  tasks: 'running' | 'stopped',
): Promise<Survey> {
  const labels: Survey['labels'] = new Map();
  const limited = new Set<string>();
  for (const volume of volumes) {
    const [source, target] = await withDeadline(parts.clock, EXAMINE_TIMEOUT_MS, (signal) => {
      const request = { call: EXAMINE_VOLUME, params: { volume }, signal };
      return Promise.all([callNode(parts, from, request), callNode(parts, to, request)]);
    });
    if (!source.found) throw new Refusal('conflict', `${from.name} no longer has ${volume}`);
    if (source.found.driver !== 'local' || source.found.hasOptions)
      throw new Refusal(
        'conflict',
        `${volume} is a mount of something else, made with a driver or options; only a plain local volume can be moved`,
      );
    const user = source.running.find(({ isTask }) => !isTask || tasks === 'stopped');
    if (user) {
      const whose = user.isTask ? '' : ", which is not Berth's to stop,";
      throw new Refusal('conflict', `the running container ${user.name} on ${from.name}${whose} uses ${volume}`);
    }
    labels.set(volume, source.found.labels);
    if (!source.reachesFiles) limited.add(from.name);
    if (!target.reachesFiles) limited.add(to.name);
  }
  if (limited.size === 0) return { method: 'files', labels, warnings: [] };
  const cause = `on ${[...limited].join(' and ')} the agent can't reach Docker's files as root with GNU tar`;
  const loss =
    'ACLs, extended attributes other than capabilities and fractions of seconds are not kept, and sparse files are filled in';
  return { method: 'engine', labels, warnings: [`${cause}, so Docker does the copying: ${loss}`] };
}

/** Runs two calls, and ends both when one fails. Throws the cause rather than its echo. */
async function both<Result>(
  parts: ApiParts,
  outer: AbortSignal,
  start: (signal: AbortSignal) => [Promise<Result>, Promise<Result>],
): Promise<[Result, Result]> {
  outer.throwIfAborted();
  const inner = new AbortController();
  const abort = (): void => inner.abort();
  outer.addEventListener('abort', abort);
  const calls = start(inner.signal);
  const errors: Error[] = [];
  const settled = Promise.all(calls.map((call) => call.catch((error: Error) => errors.push(error))));
  try {
    return await Promise.all(calls);
  } catch (first) {
    await Promise.race([settled, pause(parts, LAST_WORDS_MS)]);
    const away = errors.find((error) => error instanceof Refusal && error.code === 'unavailable');
    throw away ?? errors.find(({ message }) => !HEARSAY.test(message)) ?? first;
  } finally {
    outer.removeEventListener('abort', abort);
    abort();
  }
}

/** One try, from the start: copies, compares what each node then reads back, and seals the copies. */
export async function copyVolumes(
  parts: ApiParts & { transfers: Transfers },
  route: Route & { copyId: string },
  progress: CopyProgress,
  outer: AbortSignal,
): Promise<void> {
  const { volumes, from, to, copyId } = route;
  const ask = <Params, Result>(
    node: Node,
    call: Call<Params, Result>,
    params: Params,
    signal: AbortSignal,
  ): Promise<Result> => callNode(parts, node, { call, params, signal });
  const { method, labels, warnings } = await examineRoute(parts, route, 'stopped');
  Object.assign(progress, { state: 'copying', copiedBytes: 0, reason: null, warnings });
  const sealed = new Set<string>();
  for (const volume of volumes) {
    // A sealed copy is never written again. If it still equals the original, it will do.
    if ((await inspectCopy(parts, to, { volume, copyId }, outer)).state === 'sealed') sealed.add(volume);
    if (sealed.has(volume)) continue;
    await both(parts, outer, (signal) => {
      const transfer = parts.transfers.begin({ sender: from.id, receiver: to.id }, signal, (count) => {
        progress.copiedBytes += count;
      });
      return [
        ask(from, SEND_VOLUME, { volume, method, transfer }, signal),
        ask(to, RECEIVE_COPY, { volume, method, transfer, copyId, labels: labels.get(volume) ?? {} }, signal),
      ];
    });
  }
  progress.state = 'verifying';
  for (const volume of volumes) {
    // The original is read again, so a write to it during the copy shows too.
    const [original, copy] = await both(parts, outer, (signal) => [
      ask(from, DIGEST_VOLUME, { volume, method }, signal),
      ask(to, DIGEST_VOLUME, { volume, method }, signal),
    ]);
    // Such an agent has no other way to show that the move ended long ago, and that the manager's store was put back.
    if (original.tree !== copy.tree && sealed.has(volume) && !isAtLeast(to.agentVersion, MARKS_SINCE))
      await parts.loop.submit((tx) => holdFor(tx, to, partedAtMs(tx.state, undefined), 0));
    if (original.tree !== copy.tree) throw new Error(`the copy of ${volume} on ${to.name} differs from the original`);
    if (original.extras !== copy.extras)
      warnings.push(`${to.name} could not keep all the times and extended attributes in ${volume} as they were`);
  }
  await examineRoute(parts, route, 'stopped');
  // Last of all, since a sealed copy is not cleaned up if the move fails.
  for (const volume of volumes) await ask(to, SEAL_COPY, { volume, copyId }, outer);
  await examineRoute(parts, route, 'stopped');
}
