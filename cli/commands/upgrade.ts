// An upgrade replaces this program's own files too, so nothing here may be imported late.
import { open } from 'node:fs/promises';
import { type Command, Option } from 'commander';
import type { UpgradeMember, UpgradeView } from '../../shared/api/upgrade.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { whyUnreadable } from '../../shared/util/fs.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { pause } from '../../shared/util/wait.ts';
import { RetryPolicy } from '../client/reconnect.ts';
import type { Context } from '../context.ts';
import { detachOption, durationMs, durationOfAtLeast, examples } from '../flags.ts';
import { withInterruptNotice } from '../output/interrupt.ts';

const POLL_MS = 250;
/** Longer than a manager takes to try a new version and go back, at the default --start-timeout. */
const OUTAGE_MS = 120_000;

/** What Ctrl-C prints, before and after the manager has accepted the upgrade. */
const INTERRUPTED = {
  asking:
    'The upgrade may not have begun: it goes on only if the manager had the whole request. Either way, run the same command again.',
  accepted: `The upgrade goes on, and can't be cancelled; it stops if a new version fails. "berth upgrade" waits for it again.`,
};

interface Flags {
  detach?: boolean;
  timeout?: number;
  startTimeout: number;
}

const nameOf = ({ kind, name }: UpgradeMember): string => (kind === 'manager' ? `the manager at ${name}` : name);

async function sendPackage({ api }: Context, file: string, startTimeoutMs: number): Promise<void> {
  const handle = await open(file).catch((error: unknown) => {
    throw new InputError(`can't read ${file}: ${whyUnreadable(error)}`);
  });
  try {
    if (!(await handle.stat()).isFile()) throw new InputError('it is not a file; give the .tgz that "npm pack" makes');
    // An upload can't be repeated, so this finds the leader and a valid token first.
    await api.call('GET /v1/upgrade');
    await api.upload('PUT /v1/upgrade', { query: { startTimeoutMs }, body: handle.createReadStream() });
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${file}: ${error.message}`) : error;
  } finally {
    await handle.close();
  }
}

/** Asks how the upgrade stands, and keeps asking while the manager restarts. */
async function currentView({ api }: Context, { startTimeout }: Flags): Promise<UpgradeView> {
  const retries = new RetryPolicy();
  const deadlineMs = systemClock.monotonicMs() + startTimeout + OUTAGE_MS;
  for (;;) {
    try {
      return await api.call('GET /v1/upgrade');
    } catch (error) {
      if (!retries.shouldRetry(error)) throw error;
      if (systemClock.monotonicMs() > deadlineMs)
        throw new Error(
          `the manager has not come back; see its log, and docs/upgrades.md for the way back: ${messageOf(error)}`,
        );
      await pause(systemClock, POLL_MS);
    }
  }
}

/** Prints each daemon's turn, and returns the last view: at the upgrade's end, or at the timeout. */
async function follow(context: Context, first: UpgradeView, flags: Flags): Promise<UpgradeView> {
  const deadlineMs = systemClock.monotonicMs() + (flags.timeout ?? Infinity);
  const left = new Set(first.members.filter(({ state }) => state !== 'done').map(nameOf));
  for (let view = first; ; view = await currentView(context, flags)) {
    const done = view.members.filter((member) => member.state === 'done' && left.delete(nameOf(member)));
    context.output.print(done.map((member) => `✓ ${nameOf(member)}`));
    if (view.state !== 'running' || systemClock.monotonicMs() >= deadlineMs) return view;
    await pause(systemClock, POLL_MS);
  }
}

function warningsOf({ members }: UpgradeView): string[] {
  const byHand = (kind: UpgradeMember['kind']): string =>
    kind === 'node'
      ? 'paste on it the line from "berth token agent --command", and it keeps its containers and its flags'
      : 'install the package there with "sudo npm install -g", and run "sudo berth install" again';
  return members.flatMap((member) => {
    const has = `${nameOf(member)} has ${member.version}`;
    if (member.state === 'away') return `${has} and is away; it is upgraded when it returns`;
    if (member.state === 'behind') return `${has}; run "berth upgrade" again for it`;
    if (member.state !== 'too-old') return [];
    return `${has}, which works on but is too old to upgrade itself: ${byHand(member.kind)}`;
  });
}

function errorOf(view: UpgradeView, { timeout = 0 }: Flags, file: string | undefined): string | undefined {
  if (view.state === 'running')
    return `not done after ${formatDuration(timeout)}; the upgrade goes on, and "berth upgrade" waits for it`;
  if (view.state === 'done') return undefined;
  const needsPackage = view.members.some(({ kind, state }) => kind === 'manager' && state !== 'done');
  const again = `berth upgrade${needsPackage ? ` ${file ?? 'PACKAGE'}` : ''}`;
  return `${view.error}\nThe log on that machine says more (journalctl -u 'berth*'). To try again: ${again}`;
}

/** Reports on an upgrade that the manager has accepted, and waits for it unless the user detaches. */
async function report(context: Context, file: string | undefined, flags: Flags): Promise<void> {
  const { output } = context;
  const first = await currentView(context, flags);
  const { version, backup } = first;
  if (first.state === 'running') {
    const saved =
      backup && file !== undefined ? [`The cluster is backed up in ${backup.file} on ${backup.manager}.`] : [];
    output.print([...saved, `Upgrading to ${version}`]);
  }
  if (flags.detach) return output.result(first, () => []);
  const view = await follow(context, first, flags);
  const error = errorOf(view, flags, file);
  output.warn(warningsOf(view));
  const isWhole = view.members.every(({ state }) => state === 'done');
  output.result({ ...view, error: error ?? null }, () =>
    error === undefined ? [`${isWhole ? 'Every manager and agent runs' : 'The others run'} ${view.version}.`] : [],
  );
  if (error !== undefined) throw new Error(error);
}

async function upgrade(context: Context, file: string | undefined, flags: Flags): Promise<void> {
  const { api } = context;
  const startTimeoutMs = flags.startTimeout;
  let notice = INTERRUPTED.asking;
  await withInterruptNotice(
    context,
    () => notice,
    async () => {
      if (file === undefined) await api.call('POST /v1/upgrade', { query: { startTimeoutMs } });
      else await sendPackage(context, file, startTimeoutMs);
      notice = INTERRUPTED.accepted;
      await report(context, file, flags);
    },
  );
}

export function addUpgrade(program: Command, context: Context): void {
  program
    .command('upgrade')
    .description(
      "Upgrade Berth on every machine of the cluster\n\nIt takes a backup, and upgrades the managers and then the agents, one at a time. No container is recreated. A manager or agent that doesn't come up goes back to its earlier version, and the upgrade stops there.",
    )
    .argument('[package]', "the .tgz of the new version (default: bring the agents to the manager's version)")
    .addOption(
      new Option('--start-timeout <duration>', 'how long each new manager or agent has to come up')
        .default(60_000, '1m')
        .argParser(durationOfAtLeast('1s')),
    )
    .addOption(detachOption())
    .option(
      '--timeout <duration>',
      'how long to wait; the upgrade continues afterwards (default: until it ends)',
      durationMs,
    )
    .addHelpText('after', examples('berth upgrade ./berth-orchestrator-1.0.0.tgz', 'berth upgrade'))
    .action((file: string | undefined, flags: Flags) => upgrade(context, file, flags));
}
