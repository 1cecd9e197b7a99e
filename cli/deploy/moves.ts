// Follows a move, a failover or a restore on the manager, and reports its progress.

import type { MoveView } from '../../shared/api/volumes.ts';
import { isVolumeName, shortVolumeName } from '../../shared/model/storage.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { formatBytes, formatDuration } from '../../shared/util/quantity.ts';
import { pause } from '../../shared/util/wait.ts';
import { RetryPolicy } from '../client/reconnect.ts';
import type { Context } from '../context.ts';
import { withInterruptNotice } from '../output/interrupt.ts';
import type { Rollout } from './rollout.ts';
import { followRollout, printOutcome, servicesOf } from './rollout.ts';

const POLL_MS = 200;
const BYTES_EVERY_MS = 5000;
const START_TIMEOUT_MS = 600_000;

function hasEnded({ state }: MoveView): boolean {
  return state === 'moved' || state === 'undone';
}

function lineOf({ state, services, reason }: MoveView): string | undefined {
  if (state === 'stopping') return services.length > 0 ? `Stopping ${services.join(', ')}` : undefined;
  if (state === 'waiting') return `Waiting: ${reason}`;
  if (state === 'copying') return 'Copying';
  return state === 'verifying' ? 'Verifying' : undefined;
}

/** Polls and prints the move's progress, through restarts of the manager. Returns its last known state. */
async function watch({ api, output }: Context, first: MoveView, timeoutMs: number): Promise<MoveView> {
  const startMs = systemClock.monotonicMs();
  const retries = new RetryPolicy();
  let [move, said, saidAtMs] = [first, '', startMs];
  while (!hasEnded(move) && systemClock.monotonicMs() - startMs < timeoutMs) {
    let line: string | undefined;
    try {
      move = await api.call('GET /v1/volume-moves/:id', { params: { id: move.id } });
      retries.succeeded();
      line = lineOf(move);
    } catch (error) {
      if (!retries.shouldRetry(error)) throw error;
      line = 'Waiting: the manager is not answering';
    }
    output.warn(move.warnings);
    const nowMs = systemClock.monotonicMs();
    const isDue = line === 'Copying' && nowMs - saidAtMs >= BYTES_EVERY_MS;
    if (line && (line !== said || isDue)) {
      output.print([line === said ? `Copying: ${formatBytes(move.copiedBytes)} so far` : line]);
      [said, saidAtMs] = [line, nowMs];
    }
    if (!hasEnded(move)) await pause(systemClock, POLL_MS);
  }
  return move;
}

function keptLines({ kind, to, kept = [] }: MoveView): string[] {
  return kept.map(({ name, node, state }) => {
    const ofFailover = node === to ? `An older copy on ${node}` : `What ${node} had, with its latest writes,`;
    const what = state === 'original' ? 'The original' : kind === 'failover' ? ofFailover : 'What it replaces';
    return isVolumeName(name)
      ? `${what} is kept until \`berth volume rm ${shortVolumeName(name)} --node ${node}\`.`
      : `${what} is kept in ${name} on ${node}, until you delete it.`;
  });
}

export function namesIn({ volumes }: MoveView): string {
  return volumes.map(shortVolumeName).join(', ');
}

export interface MoveReport {
  /** What errors call the data. */
  subject: string;
  /** The line that says that it is done. */
  done(move: MoveView): string[];
  timeout?: number | undefined;
}

/** Waits until the data is in place. Throws if the move is undone, or takes longer than `timeout`. */
export async function awaitMove(
  context: Context,
  begun: MoveView,
  { subject, done, timeout }: MoveReport,
): Promise<MoveView> {
  const { output } = context;
  const cancel = `berth volume move ${shortVolumeName(begun.volumes[0] ?? '')} --cancel`;
  const notice = (): string => `The ${begun.kind ?? 'move'} goes on. "${cancel}" stops it.`;
  const last = await withInterruptNotice(context, notice, () => watch(context, begun, timeout ?? Infinity));
  if (last.state === 'moved') {
    output.print([...done(last), ...keptLines(last)]);
    return last;
  }
  output.result(last, () => []);
  if (last.state === 'undone') throw new Error(`${subject} stays on ${begun.from}, as it was: ${last.reason}`);
  const nextStep = `run the command again to follow it, or stop it with "${cancel}"`;
  throw new Error(`${subject} is still being moved after ${formatDuration(timeout ?? 0)}; ${nextStep}`);
}

/** Waits for services to start on data that has been put in place. */
export function followStart(context: Context, names: string[], timeout = START_TIMEOUT_MS): Promise<Rollout> {
  const scopes = servicesOf({ services: names.map((name) => ({ name })) });
  return followRollout(context, `starting ${names.join(', ')}`, scopes, { timeout });
}

/** As `awaitMove`, and then waits for the data's services to start and prints the result. */
export async function followMove(context: Context, begun: MoveView, report: MoveReport): Promise<void> {
  const last = await awaitMove(context, begun, report);
  const rollout = await followStart(context, last.services, report.timeout);
  const warnings = [...new Set([begun, last, rollout].flatMap((each) => each.warnings))];
  printOutcome(context.output, { ...last, ...rollout, warnings }, []);
}

export function movedLine(move: MoveView): string {
  if (move.kind === 'failover') return `Switched ${namesIn(move)} to the standby on ${move.to}, with nothing lost.`;
  return `Moved ${namesIn(move)} to ${move.to} (${formatBytes(move.copiedBytes)}, verified).`;
}
