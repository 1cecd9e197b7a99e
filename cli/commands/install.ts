import { realpathSync, statSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { InputError } from '../../shared/util/errors.ts';
import { ROOT_DATA_DIR } from '../client/credential.ts';
import type { Context } from '../context.ts';
import { agentSettings, readJoinToken } from '../daemon/flags.ts';
import { describeReady, howToJoin } from '../daemon/ready.ts';
import { durationOfAtLeast, examples } from '../flags.ts';
import { checkConflicts } from '../install/conflicts.ts';
import { proxyLines } from '../install/proxy-file.ts';
import {
  addRoleOptions,
  checkSettings,
  droppedFlags,
  labelWarnings,
  mergeSettings,
  readFlags,
} from '../install/settings.ts';
import { ROLES, type Role, unitFile, unitName, unitText } from '../install/unit.ts';

interface InstallFlags {
  join?: string;
  print?: boolean;
  check?: boolean;
  timeout: number;
}

/** What `berth install ROLE` was asked to do. */
interface Request extends InstallFlags {
  role: Role;
  daemonFlags: string[];
  hasDataDir: boolean;
}

/** For each role: what its unit runs, and the examples for its help. */
const HELP: Record<Role, [what: string, ...examples: string[]]> = {
  up: ['a manager and an agent', 'sudo berth install up', 'sudo berth install up --name nas --label disk=hdd'],
  manager: ['a manager alone', 'sudo berth install manager', 'berth install manager --listen :7000 --print'],
  agent: [
    'an agent',
    'echo TOKEN | sudo berth install agent --join - --label zone=attic',
    'sudo berth install agent     # restarts it, and keeps its flags',
  ],
};

function ownerWarnings(paths: string[]): string[] {
  return paths
    .filter((path) => statSync(path).uid !== 0)
    .map((path) => `root will run ${path}, which another user owns and can change`);
}

async function install(context: Context, request: Request): Promise<void> {
  const { output } = context;
  const { role } = request;
  const { findUnits, hasSystemd } = await import('../install/systemd.ts');
  const { checkEnrolment, examineThisHost, joinedName } = await import('../../agent/index.ts');
  const units = await findUnits();
  const earlier = units.find((unit) => unit.role === role);
  // The default is root's data directory and not the caller's, because the daemon runs as root whoever prints its unit.
  const dataDir = request.hasDataDir ? context.dataDir : (earlier?.settings?.dataDir ?? ROOT_DATA_DIR);
  const settings = mergeSettings({ flags: request.daemonFlags, dataDir }, earlier?.settings);
  const proxies = role === 'agent' ? undefined : proxyLines(process.env);
  const join = await readJoinToken(request.join);
  await checkSettings(role, settings, join);
  const script = realpathSync(String(process.argv[1]));
  const text = unitText(role, settings, [process.execPath, '--', script]);
  const unit = { unit: unitName(role), file: unitFile(role) };
  if (request.print) return output.result({ ...unit, text }, () => text.trimEnd().split('\n'));

  if (!hasSystemd())
    throw new Error(`systemd is not running here; have your own supervisor run "berth ${role}", or see --print`);
  if (process.getuid?.() !== 0) throw new Error('installing a unit needs root; use sudo');
  checkConflicts(role, units, Boolean(join));
  const node = role === 'manager' ? undefined : await joinedName(dataDir);
  if (role === 'agent' && !join && node === undefined)
    throw new InputError('this machine has not joined a cluster; give --join with a token from `berth token agent`');
  if (role !== 'manager') await checkEnrolment({ dataDir, join, ...agentSettings(readFlags(role, settings)) });
  if (request.check) return output.result(unit, () => [`Nothing stands in the way of ${unit.unit}.`]);
  const dropped = droppedFlags(earlier?.settings, settings);
  if (dropped.length > 0)
    output.warn([`the flags given replace all the installed ones, so these are dropped: ${dropped.join(' ')}`]);
  if (node !== undefined) output.warn(labelWarnings(node, earlier?.settings, settings));
  output.warn(ownerWarnings([process.execPath, script]));

  const { startUnit } = await import('../install/start.ts');
  const ready = await startUnit({
    role,
    dataDir,
    text,
    earlierText: earlier?.text,
    proxies,
    join,
    timeoutMs: request.timeout,
  });
  if (role !== 'manager') {
    Object.assign(process.env, settings.env);
    output.warn(
      (await examineThisHost(dataDir)).flatMap(({ problem, remedy }) => (problem ? [`${problem}; ${remedy}`] : [])),
    );
  }
  const hint = role === 'agent' || earlier ? [] : await howToJoin(output, dataDir);
  output.result({ ...unit, ...ready }, () => [
    `${earlier ? 'Restarted' : 'Installed'} ${unit.unit}, which starts at boot. Its log: journalctl -u ${unit.unit}`,
    describeReady(ready),
    ...hint,
  ]);
}

export function addInstall(program: Command, context: Context): void {
  const group = program
    .command('install')
    .description('Run Berth under systemd, now and at every boot')
    .addHelpText('after', examples('sudo berth install up', 'echo TOKEN | sudo berth install agent --join -'));
  for (const role of ROLES) {
    const [what, ...lines] = HELP[role];
    const command = group
      .command(role)
      .description(
        `Install ${what}\n\nIt writes and starts ${unitName(role)}. Run again with no flags, as after an upgrade, it keeps the installed flags and restarts.`,
      )
      .addHelpText('after', examples(...lines));
    const daemonFlags = addRoleOptions(command, role);
    command
      .option('--print', 'print the systemd unit, and install nothing')
      .option('--check', 'check the flags, the token and the installed units, and install nothing')
      .addOption(
        new Option('--timeout <duration>', 'how long to wait for the daemon to come up')
          .default(60_000, '1m')
          .argParser(durationOfAtLeast('1s')),
      )
      .action((flags: InstallFlags) => {
        const hasDataDir = program.opts().dataDir !== undefined;
        return install(context, { ...flags, role, daemonFlags: daemonFlags(), hasDataDir });
      });
  }
}
