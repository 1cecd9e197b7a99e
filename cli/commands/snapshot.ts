import { type Command, Option } from 'commander';
import type { SnapshotRun } from '../../shared/api/snapshots.ts';
import type { MoveView } from '../../shared/api/volumes.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { InputError, Refusal } from '../../shared/util/errors.ts';
import { formatBytes, formatDuration, plural } from '../../shared/util/quantity.ts';
import { pause } from '../../shared/util/wait.ts';
import { bareName } from '../client/project.ts';
import { RetryPolicy } from '../client/reconnect.ts';
import type { Context } from '../context.ts';
import { type At, atOption, type RepositoryFlags, readAccess, repositoryOptions } from '../daemon/repository-flags.ts';
import { type ForceFlag, forceOption, withConfirmation } from '../deploy/confirm.ts';
import { awaitMove, followStart, namesIn } from '../deploy/moves.ts';
import { printOutcome } from '../deploy/rollout.ts';
import { allStacksOption, detachOption, durationMs, examples, listedScope, nonEmpty } from '../flags.ts';
import { whileAsking, withInterruptNotice } from '../output/interrupt.ts';
import { listLines, notCoveredLines, savedLine, setupLine, subjectOf, toSecond } from '../output/snapshots.ts';

const POLL_MS = 200;
/** A step is printed once it has lasted this long. */
const SLOW_STEP_MS = 1000;
const BYTES_EVERY_MS = 5000;

const INTERRUPTED = {
  create: 'the manager restarted before the snapshot was whole; "berth snapshot ls" shows what was saved',
  check: 'the manager restarted during the check; run it again',
  restore: 'the manager restarted during the restore; "berth events" shows if any data was put in place; run it again',
};

/** What Ctrl-C prints. */
const GOES_ON = {
  create: 'The snapshot goes on. "berth snapshot ls" shows it when it is saved.',
  check: 'The check goes on. "berth events" will tell how it went.',
  restore:
    'The restore goes on, and will replace the data. What it replaces is kept: "berth volume ls" then shows that as superseded.',
};

interface WaitFlags {
  detach?: boolean;
  timeout?: number;
}

function waits(command: Command): Command {
  const description = 'how long to wait; the manager continues afterwards (default: until it ends)';
  return command
    .addOption(detachOption())
    .addOption(new Option('--timeout <duration>', description).argParser(durationMs));
}

/** Polls a run until it has ended, and prints its steps. `onPoll` sees each answer. */
async function poll(
  { api, output }: Context,
  first: SnapshotRun,
  timeoutMs: number | undefined,
  onPoll: (run: SnapshotRun) => unknown = () => undefined,
): Promise<SnapshotRun> {
  const [startMs, retries] = [systemClock.monotonicMs(), new RetryPolicy()];
  let [run, lastStep, dueMs, isSaid] = [first, first.step, startMs + SLOW_STEP_MS, false];
  while (run.state === 'running') {
    if (systemClock.monotonicMs() - startMs >= (timeoutMs ?? Infinity)) {
      output.result(run, () => []);
      throw new Error(
        `it has not ended after ${formatDuration(timeoutMs ?? 0)}, and continues; "berth events" will tell how it went`,
      );
    }
    await pause(systemClock, POLL_MS);
    let step: string | null;
    try {
      run = await api.call('GET /v1/snapshot-runs/:id', { params: { id: run.id } });
      retries.succeeded();
      step = run.step;
    } catch (error) {
      if (error instanceof Refusal && error.code === 'not-found') throw new Error(INTERRUPTED[run.kind]);
      if (!retries.shouldRetry(error)) throw error;
      step = 'Waiting: the manager is not answering';
    }
    output.warn(run.warnings);
    await onPoll(run);
    const nowMs = systemClock.monotonicMs();
    if (step !== lastStep) [lastStep, dueMs, isSaid] = [step, nowMs + SLOW_STEP_MS, false];
    if (!step || nowMs < dueMs || (isSaid && run.stepBytes === 0)) continue;
    output.print([isSaid ? `${step}: ${formatBytes(run.stepBytes)} so far` : step]);
    [dueMs, isSaid] = [nowMs + BYTES_EVERY_MS, true];
  }
  return run;
}

function follow(...args: Parameters<typeof poll>): Promise<SnapshotRun> {
  const [context, { kind }] = args;
  return withInterruptNotice(
    context,
    () => GOES_ON[kind],
    () => poll(...args),
  );
}

function finish({ output }: Context, run: SnapshotRun, lines: string[]): void {
  output.result(run, () => lines);
  if (run.state === 'failed') throw new Error(run.errors.join('\n'));
}

async function create(context: Context, typed: string | undefined, flags: WaitFlags): Promise<void> {
  const { api, output, names } = context;
  const of = typed === undefined ? undefined : await names.target(typed);
  const begun = await api.call('POST /v1/snapshots', { body: { of } });
  if (flags.detach) return output.result(begun, () => [`Taking the snapshot ${begun.id}.`]);
  let count = 0;
  const run = await follow(context, begun, flags.timeout, ({ snapshots }) => {
    output.print(snapshots.slice(count).map(savedLine));
    count = snapshots.length;
  });
  if (of && run.state === 'done' && !run.snapshots.some(({ kind }) => kind === 'data'))
    output.warn([`${bareName(of)} has no data that snapshots cover`]);
  const taken = run.snapshots.length > 0 ? [`The snapshot's id is ${run.id}.`] : [];
  finish(context, run, [...notCoveredLines(run.notCovered), ...taken]);
}

async function restore(context: Context, typed: string, flags: WaitFlags & ForceFlag & { at?: At; node?: string }) {
  const { api, output, names } = context;
  const body = { of: await names.target(typed), node: flags.node, ...flags.at };
  const begun = await withConfirmation(context, flags, (force) =>
    whileAsking(context, 'restore', () => api.call('POST /v1/snapshots/restore', { body, query: { force } })),
  );
  output.warn(begun.warnings);
  output.print(
    begun.snapshots.map((each) => `Restoring ${subjectOf(each)} from ${each.id}, as of ${toSecond(each.time)}`),
  );
  if (flags.detach) return output.result(begun, () => []);
  const moves: MoveView[] = [];
  const done = (move: MoveView): string[] => [`Restored ${namesIn(move)} on ${move.to}, verified.`];
  const run = await follow(context, begun, flags.timeout, async (polled) => {
    for (const move of polled.moves.slice(moves.length))
      moves.push(await awaitMove(context, move, { subject: namesIn(move), done, timeout: flags.timeout }));
  });
  if (run.state === 'failed') return finish(context, { ...run, moves }, []);
  const services = [...new Set(moves.flatMap((move) => move.services))];
  const rollout = await followStart(context, services, flags.timeout);
  printOutcome(output, { ...run, moves, ...rollout, warnings: [...run.warnings, ...rollout.warnings] }, []);
}

export function addSnapshot(program: Command, context: Context): void {
  const { api, output } = context;
  const group = program
    .command('snapshot')
    .description("Save services' data with restic, and bring it back")
    .addHelpText(
      'after',
      examples(
        'berth snapshot setup /mnt/nas/berth --password-file restic.password',
        'berth snapshot ls',
        'berth snapshot restore demo_db',
      ),
    );

  const setup = group
    .command('setup')
    .description(
      "Turn snapshots on, or change their repository or schedule\n\nEvery service's data and the cluster's own state are then saved on the schedule. The repository is created if its place is empty. The manager's host needs restic.",
    )
    .argument(
      '[repository]',
      "a folder on the manager's host, or sftp:USER@HOST:/PATH, s3:URL and so on, as restic spells it",
    )
    .option('--schedule <cron>', "when, in the manager's time zone (default: as it was, or 0 3 * * *)", nonEmpty)
    .addHelpText(
      'after',
      examples(
        'berth snapshot setup /mnt/nas/berth --password-file restic.password',
        'berth snapshot setup s3:https://s3.example/bucket --password-file restic.password --env-file s3.env',
        'berth snapshot setup --schedule @hourly',
      ),
    )
    .action(async (typed: string | undefined, flags: RepositoryFlags & { schedule?: string }) => {
      if (typed === undefined && (!flags.schedule || flags.passwordFile || flags.envFile))
        throw new InputError('give a repository and --password-file, or only --schedule');
      const access = typed === undefined ? {} : await readAccess(typed, flags);
      const answer = await api.call('PUT /v1/snapshots/setup', { body: { ...access, schedule: flags.schedule } });
      output.result(answer, () => [
        ...(answer.isNew
          ? ['Created the repository. Keep its password away from the cluster: nothing can be restored without it.']
          : []),
        setupLine(answer),
        '`berth snapshot create` takes one now.',
      ]);
    });
  for (const option of repositoryOptions()) setup.addOption(option);

  waits(group.command('create'))
    .description("Take a snapshot now\n\nThe cluster's own state is saved with it.")
    .argument('[stack|service]', 'what to save (default: every service)')
    .addHelpText('after', examples('berth snapshot create', 'berth snapshot create demo_db'))
    .action((typed: string | undefined, flags: WaitFlags) => create(context, typed, flags));

  group
    .command('ls')
    .description('List the snapshots, their ages, and what is not covered')
    .argument('[stack|service]', 'list only this one')
    .option('-a, --all', 'list every snapshot, and not only the latest 20')
    .addOption(allStacksOption())
    .addHelpText('after', examples('berth snapshot ls', 'berth snapshot ls demo_db --all'))
    .action(async (typed: string | undefined, flags: { all?: boolean; allStacks?: boolean }) => {
      const of = await listedScope(context, typed, flags.allStacks);
      const list = await api.call('GET /v1/snapshots', { query: { of } });
      output.result(list, () => listLines(list, flags.all ?? false));
      output.warn(list.warnings);
      if (list.error) throw new Error(`the repository can't be read: ${list.error}`);
    });

  waits(group.command('check'))
    .description('Read the repository back, and compare its checksums')
    .addHelpText('after', examples('berth snapshot check'))
    .action(async (flags: WaitFlags) => {
      const begun = await api.call('POST /v1/snapshots/check');
      if (flags.detach) return output.result(begun, () => ['Checking. `berth events` will have the result.']);
      const run = await follow(context, begun, flags.timeout);
      const count = new Set(run.snapshots.map(({ id }) => id)).size;
      finish(
        context,
        run,
        run.state === 'done' ? [`Read ${plural(count, 'snapshot')} back, and found no errors.`] : [],
      );
    });

  waits(group.command('restore'))
    .description(
      "Put a snapshot's data back, and start its services on it\n\nThe services run until the data has been read and verified. What it replaces is kept, as superseded.",
    )
    .argument('<stack|service>', 'what to restore')
    .addOption(atOption())
    .option(
      '--node <node>',
      'where to put the data (default: where it is, or a node that suits if that one is lost)',
      nonEmpty,
    )
    .addOption(forceOption())
    .addHelpText(
      'after',
      examples('berth snapshot restore demo', 'berth snapshot restore demo_db --at 2026-01-31T08:00 --node n2'),
    )
    .action((typed: string, flags: Parameters<typeof restore>[2]) => restore(context, typed, flags));

  group
    .command('disable')
    .description('Turn snapshots off\n\nThe manager forgets the password. The repository stays as it is.')
    .addHelpText('after', examples('berth snapshot disable'))
    .action(async () => {
      const answer = await api.call('DELETE /v1/snapshots/setup');
      output.result(answer, () => [`Snapshots are off. Those in ${answer.repository} stay.`]);
    });
}
