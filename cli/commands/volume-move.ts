// `berth volume move`: starts a move on the manager and reports its progress.
import type { Command } from 'commander';
import type { MoveView } from '../../shared/api/volumes.ts';
import { shortVolumeName } from '../../shared/model/storage.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { InputError } from '../../shared/util/errors.ts';
import { formatBytes, formatDuration } from '../../shared/util/quantity.ts';
import { pause } from '../../shared/util/wait.ts';
import { RetryPolicy } from '../client/reconnect.ts';
import type { Context } from '../context.ts';
import { followRollout, printOutcome, servicesOf } from '../deploy/rollout.ts';
import { detachOption, durationMs, examples, nonEmpty } from '../flags.ts';

const POLL_MS = 200;
const BYTES_EVERY_MS = 5000;
const START_TIMEOUT_MS = 600_000;

interface Flags {
  from?: string;
  useOriginal?: boolean;
  cancel?: boolean;
  detach?: boolean;
  timeout?: number;
}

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

async function move(context: Context, name: string, to: string, flags: Flags): Promise<void> {
  const { api, output } = context;
  const begun = await api.call('POST /v1/volumes/:name/move', {
    params: { name },
    body: { to, from: flags.from, useOriginal: flags.useOriginal },
  });
  const others = begun.volumes.map(shortVolumeName).filter((volume) => volume !== shortVolumeName(name));
  output.warn(begun.warnings);
  output.print([
    flags.useOriginal
      ? `Going back to the original of ${name} on ${begun.to}`
      : `Moving ${name} from ${begun.from} to ${begun.to}`,
    ...(others.length > 0 ? [`Moving ${others.join(', ')} with it, which its users need too`] : []),
  ]);
  if (flags.detach) return output.result(begun, () => []);
  const last = await watch(context, begun, flags.timeout ?? Infinity);
  if (last.state !== 'moved') {
    output.result(last, () => []);
    if (last.state === 'undone') throw new Error(`${name} stays on ${begun.from}, as it was: ${last.reason}`);
    const nextStep = `run the command again to follow it, or stop it with "berth volume move ${name} --cancel"`;
    throw new Error(`${name} is still being moved after ${formatDuration(flags.timeout ?? 0)}; ${nextStep}`);
  }
  if (!flags.useOriginal)
    output.print([
      `Moved ${last.volumes.map(shortVolumeName).join(', ')} to ${last.to} (${formatBytes(last.copiedBytes)}, verified).`,
      ...last.volumes.map(
        (volume) => `The original is kept until \`berth volume rm ${shortVolumeName(volume)} --node ${last.from}\`.`,
      ),
    ]);
  const scopes = servicesOf({ services: last.services.map((service) => ({ name: service })) });
  const rollout = await followRollout(context, `starting ${last.services.join(', ')}`, scopes, {
    timeout: flags.timeout ?? START_TIMEOUT_MS,
  });
  const warnings = [...new Set([begun, last, rollout].flatMap((each) => each.warnings))];
  printOutcome(output, { ...last, ...rollout, warnings }, []);
}

export function addVolumeMove(group: Command, context: Context): void {
  group
    .command('move')
    .description(
      'Move a volume and its services to another node\n\nThe services that use the volume are stopped, the data is copied and verified, and they start on the new node. The original is kept until you remove it.',
    )
    .argument('<volume>', "the volume's name")
    .argument('[node]', 'the node to move it to')
    .option('--from <node>', 'the node to move it from, if several have a volume of that name', nonEmpty)
    .option(
      '--use-original',
      'copy nothing: return to the original that an earlier move left on that node, without later writes',
    )
    .option('--cancel', 'cancel a move in progress; its services start again where they were')
    .addOption(detachOption())
    .option(
      '--timeout <duration>',
      'how long to wait; the move continues afterwards (default: until it ends)',
      durationMs,
    )
    .addHelpText('after', examples('berth volume move demo_data n2', 'berth volume move demo_data --cancel'))
    .action(async (name: string, to: string | undefined, flags: Flags) => {
      if (flags.cancel) {
        const undone = await context.api.call('DELETE /v1/volumes/:name/move', { params: { name } });
        return context.output.result(undone, () => [`Cancelled. ${name} stays on ${undone.from}.`]);
      }
      if (to === undefined) throw new InputError(`name the node to move ${name} to: berth volume move ${name} NODE`);
      return move(context, name, to, flags);
    });
}
