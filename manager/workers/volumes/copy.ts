// One attempt at copying a move's volumes from one node to another. A copy is unfinished until it has been verified and
// finished. Containers may use a finished copy, so nothing overwrites or discards it after that.

import type { MoveView } from '../../../shared/api/volumes.ts';
import { isAnonymous } from '../../../shared/model/storage.ts';
import type { Call } from '../../../shared/protocol/call.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { COPY_LABEL } from '../../../shared/protocol/volume-marks.ts';
import {
  type CopyMethod,
  DIGEST_VOLUME,
  EXAMINE_VOLUME,
  FINISH_COPY,
  type FoundVolume,
  RECEIVE_COPY,
  SEND_VOLUME,
  TAKE_INVENTORY,
} from '../../../shared/protocol/volumes.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { pause, withDeadline } from '../../../shared/util/wait.ts';
import { partedAtMs } from '../../core/commands/restore/history.ts';
import { holdFor } from '../../core/commands/restore/hold.ts';
import { supersede } from '../../core/commands/volumes/moves.ts';
import type { Node } from '../../core/state/records.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import { setAsideKey } from '../../core/state/volumes.ts';
import { followMarks } from '../../core/storage/marks.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { WorkerContext } from '../run.ts';
import type { Transfers } from './transfers.ts';

const EXAMINE_TIMEOUT_MS = 45_000;
/** When one end of a copy fails, the other gets this long to report its own error. */
const OTHER_END_WAIT_MS = 2000;
/** Errors that only say that the other end failed. */
const SECONDARY_ERROR =
  /aborted|premature close|no answer from the manager|transfer was|ECONNRESET|EPIPE|unexpected EOF|connection unexpectedly closed|rsync ended|sh ended|received SIG|Broken pipe|server greeting/i;

type Parts = Pick<WorkerContext, 'loop' | 'dispatcher' | 'clock' | 'stopping'>;

export type CopyProgress = Pick<MoveView, 'state' | 'copiedBytes' | 'reason' | 'warnings'>;

interface MoveEnds {
  volumes: string[];
  from: Node;
  to: Node;
}

interface CopyPlan {
  method: CopyMethod;
  labels: Map<string, Record<string, string>>;
  warnings: string[];
}

/**
 * Asks both nodes about the volumes, refuses what can't be copied, and chooses how to copy. `tasks` says whether the
 * tasks that use the volumes may still be running.
 */
export async function checkBothEnds(
  parts: Parts,
  { volumes, from, to }: MoveEnds,
  tasks: 'running' | 'stopped',
): Promise<CopyPlan> {
  const labels: CopyPlan['labels'] = new Map();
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

/**
 * Runs a call on each node, and cancels both when one fails. Throws the error that is the cause, not the one it led to.
 */
export async function callBothEnds<Result>(
  parts: Parts,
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
    await pause(parts.clock, OTHER_END_WAIT_MS, parts.stopping, settled);
    const away = errors.find((error) => error instanceof Refusal && error.code === 'unavailable');
    throw away ?? errors.find(({ message }) => !SECONDARY_ERROR.test(message)) ?? first;
  } finally {
    outer.removeEventListener('abort', abort);
    abort();
  }
}

/** Copies the volumes from the start, compares what each node then reads back, and finishes the copies. */
export async function copyVolumes(
  parts: Parts & { transfers: Transfers },
  ends: MoveEnds & { copyId: string },
  progress: CopyProgress,
  outer: AbortSignal,
): Promise<void> {
  const { volumes, from, to, copyId } = ends;
  const ask = <Params, Result>(
    node: Node,
    call: Call<Params, Result>,
    params: Params,
    signal: AbortSignal,
  ): Promise<Result> => callNode(parts, node, { call, params, signal });
  const { method, labels, warnings } = await checkBothEnds(parts, ends, 'stopped');
  Object.assign(progress, { state: 'copying', copiedBytes: 0, reason: null, warnings });
  const finished = new Set<string>();
  for (const volume of volumes) {
    // An earlier attempt may have finished this copy. It is never written again, and will do if it still equals the
    // original.
    if ((await inspectCopy(parts, to, { volume, copyId }, outer)).state === 'finished') finished.add(volume);
    if (finished.has(volume)) continue;
    await callBothEnds(parts, outer, (signal) => {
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
    const [original, copy] = await callBothEnds(parts, outer, (signal) => [
      ask(from, DIGEST_VOLUME, { volume, method }, signal),
      ask(to, DIGEST_VOLUME, { volume, method }, signal),
    ]);
    // A finished copy that differs may be the live one: the move ended long ago, and the store was put back. An
    // agent without marks has no other way to show that, so the cluster is held as after a restore.
    if (original.tree !== copy.tree && finished.has(volume) && !isAtLeast(to.agentVersion, SINCE.volumeMarks))
      await parts.loop.submit((tx) => holdFor(tx, to, partedAtMs(tx.state, undefined), 0));
    if (original.tree !== copy.tree) throw new Error(`the copy of ${volume} on ${to.name} differs from the original`);
    if (original.extras !== copy.extras)
      warnings.push(`${to.name} could not keep all the times and extended attributes in ${volume} as they were`);
  }
  await checkBothEnds(parts, ends, 'stopped');
  // Finishing comes last, since a finished copy is not cleaned up if the move fails.
  for (const volume of volumes) await ask(to, FINISH_COPY, { volume, copyId }, outer);
  await checkBothEnds(parts, ends, 'stopped');
}

interface Copy {
  volume: string;
  copyId: string;
}

export interface CopyState {
  /** `finished` also covers any copy that a container may have written to. */
  state: 'absent' | 'unfinished' | 'finished';
  /** The volume as the node's inventory has it. */
  listed?: FoundVolume | undefined;
}

/** Call this before anything deletes or overwrites a move's copy: an agent before 0.7.0 does so without checking. */
export async function inspectCopy(
  parts: Pick<Parts, 'dispatcher'>,
  node: Node,
  { volume, copyId }: Copy,
  signal: AbortSignal,
): Promise<CopyState> {
  const { found, running } = await callNode(parts, node, { call: EXAMINE_VOLUME, params: { volume }, signal });
  if (found?.labels[COPY_LABEL] !== copyId) return { state: 'absent' };
  const { volumes } = await callNode(parts, node, { call: TAKE_INVENTORY, params: { paths: [] }, signal });
  const listed = volumes.find(({ name }) => name === volume);
  // An older agent leaves unfinished copies out of its inventory, and anonymous volumes too.
  const isUnfinished = isAtLeast(node.agentVersion, SINCE.volumeMarks)
    ? listed?.mark?.role === 'unfinished'
    : !listed && !isAnonymous(volume) && running.length === 0;
  return { state: isUnfinished ? 'unfinished' : 'finished', listed };
}

/** Records what became of the copy of an interrupted move: it was discarded, or it is finished and is kept. */
export function endCopy(tx: Transaction, node: Node, { volume, copyId }: Copy, { state, listed }: CopyState): void {
  const [{ setAside }, key] = [tx.state.volumes.tables, setAsideKey({ nodeId: node.id, volume })];
  // The node's mark on the volume may show that the move did finish.
  if (state === 'finished' && listed) followMarks(tx, node.id, [listed]);
  if (setAside.get(key)?.copyId !== copyId) return;
  setAside.delete(key);
  if (state !== 'finished') return;
  supersede(tx, node.id, volume);
  const remove = `"berth volume rm ${volume} --node ${node.name}" removes it`;
  const message = `the copy of ${volume} on ${node.name} is kept, since a container may have written to it; ${remove}`;
  tx.emit({ type: 'volume.copy-kept', message, node: node.name });
}
