import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import type { Command } from 'commander';
import { PROGRAM_ROOT } from '../../shared/program/files.ts';
import { plural } from '../../shared/util/quantity.ts';
import { someNames } from '../../shared/util/text.ts';
import type { Context } from '../context.ts';
import { confirmRisk } from '../deploy/confirm.ts';
import { examples, timeoutOption } from '../flags.ts';
import { installLine } from '../install/conflicts.ts';
import { filesIn, hasManager } from '../install/host-files.ts';
import type { Removal, RemovalOptions } from '../install/removal.ts';
import { unitFile } from '../install/unit.ts';
import { shellWord } from '../output/text.ts';

interface UninstallFlags extends RemovalOptions {
  yes?: boolean;
}

function section(heading: string, lines: string[]): string[] {
  return lines.length > 0 ? [heading, ...lines.map((line) => `  - ${line}`)] : [];
}

function whatStops({ stopping = [] }: Removal): string[] {
  return stopping.map(
    ({ service, name, data }) =>
      `${service}: the container ${name}${data.length > 0 ? `, with its data in ${data.join(', ')}` : ''}`,
  );
}

function whatIsRemoved({ units, node, folders, stopping }: Removal): string[] {
  return [
    ...units.map(({ role }) => `the unit ${unitFile(role)}`),
    ...(stopping
      ? [`the node ${node}: its containers, networks, devices, rules and secrets, and the images that it fetched`]
      : []),
    ...folders.map(({ holder, path }) => `the ${holder}'s own files in ${path}`),
  ];
}

function whatIsSetAside(removal: Removal): string[] {
  const what = "the cluster's keys and, unless it is on etcd, all its stacks and secrets";
  return hasManager(removal) ? [`${what}, in ${removal.aside}`] : [];
}

function risksOf(removal: Removal): string[] {
  const { dataDir, node, stopping = [] } = removal;
  const services = someNames(new Set(stopping.map(({ service }) => service)));
  const lost = 'and what they hold outside volumes and bound folders is lost';
  return [
    ...(stopping.length > 0
      ? [`${node} stops and removes ${plural(stopping.length, 'container')}, of ${services}, ${lost}`]
      : []),
    `${hasManager(removal) ? 'the manager' : 'the agent'} in ${dataDir} is uninstalled`,
  ];
}

/** The commands that bring a set-aside cluster back. `cp -n` overwrites nothing, so they can't harm a newer cluster. */
function restoreCommands({ aside, folders, units, dataDir }: Removal): string[] {
  const sudo = process.getuid?.() === 0 ? 'sudo ' : '';
  const kept = folders.filter(({ holder }) => existsSync(join(aside, holder)));
  const byHand = `${sudo}berth ${kept.length > 1 ? 'up' : 'manager'} --data-dir ${shellWord(dataDir)}`;
  return [
    ...kept.map(({ holder, path }) => `${sudo}cp -an ${shellWord(`${join(aside, holder)}/.`)} ${shellWord(path)}`),
    ...(units.length > 0 ? units.map((unit) => installLine(unit.role, [unit])) : [byHand]),
  ];
}

/** What was left on the machine, and what the user may want to do next. */
async function closingNotes(removal: Removal): Promise<string[]> {
  const { node, folders, aside } = removal;
  const lines = removal.copies.map(({ description }) => description);
  for (const folder of folders) {
    const [records, others] = [await filesIn(folder, 'stay'), await filesIn(folder)];
    if (records.length > 0)
      lines.push(`${folder.path} keeps ${records.join(' and ')}, the record of which services own the node's volumes.`);
    if (others.length > 0) lines.push(`${folder.path} keeps what Berth did not make: ${someNames(others)}.`);
  }
  if (existsSync(aside)) {
    lines.push(`The cluster is set aside in ${aside}; delete that if you are done with it. To bring it back:`);
    lines.push(...restoreCommands(removal).map((line) => `  ${line}`));
  }
  if (node && !hasManager(removal))
    lines.push(`Its cluster lists ${node} as down until you run "berth node rm ${node}" there.`);
  return lines;
}

/** A machine that joined with the printed line has the program where npm would put it, and may have no npm. */
function removalCommand(): string {
  const hasNpm = (process.env.PATH ?? '').split(delimiter).some((folder) => existsSync(join(folder, 'npm')));
  const isFromScript = PROGRAM_ROOT === '/usr/local/lib/node_modules/berth-orchestrator' && !hasNpm;
  return isFromScript ? `sudo rm -r ${PROGRAM_ROOT} /usr/local/bin/berth` : 'npm uninstall --global berth-orchestrator';
}

async function uninstall(context: Context, flags: UninstallFlags, hasDataDir: boolean): Promise<void> {
  const { dataDir, output } = context;
  const { findInstallations, planRemoval, removeAll } = await import('../install/removal.ts');
  const found: Removal[] = [];
  for (const each of await findInstallations(dataDir, hasDataDir)) found.push(await planRemoval(each, flags, output));
  const removed = {
    units: found.flatMap(({ units }) => units.map(({ role }) => unitFile(role))),
    nodes: found.flatMap(({ node }) => node ?? []),
    folders: found.flatMap(({ folders }) => folders.map(({ path }) => path)),
    stopped: found.flatMap(({ stopping = [] }) => stopping),
    standbyCopies: found.flatMap(({ copies }) => copies.map(({ description: _, ...copy }) => copy)),
  };
  if (found.length === 0) {
    const nothing = `Nothing to remove: Berth has no unit for ${dataDir}, and no data there.`;
    return output.result({ ...removed, setAside: [] }, () => [nothing]);
  }
  // The summary goes to stderr, so that it appears beside the question with --json too.
  output.printStderr(
    [
      ...section('This stops:', found.flatMap(whatStops)),
      ...section('This removes:', found.flatMap(whatIsRemoved)),
      ...section('This sets aside:', found.flatMap(whatIsSetAside)),
      'Volumes, bound folders and files of your own stay.',
    ].join('\n'),
  );
  if (!flags.yes && !flags.force) await confirmRisk(context, found.flatMap(risksOf));
  await removeAll(found, flags, output);
  const setAside = found
    .filter(({ aside }) => existsSync(aside))
    .map((each) => ({ path: each.aside, commands: restoreCommands(each) }));
  const notes = (await Promise.all(found.map(closingNotes))).flat();
  output.result({ ...removed, setAside }, () => [
    'Removed.',
    ...notes,
    `To remove the program too: ${removalCommand()}`,
  ]);
}

export function addUninstall(program: Command, context: Context): void {
  program
    .command('uninstall')
    .description(
      "Remove Berth from this machine, keeping volumes\n\nThis node's containers are stopped and removed. A manager's state is set aside in the data directory, and can be brought back.",
    )
    .option('-y, --yes', "don't ask for confirmation")
    .option('--force', "don't ask, and continue even if Docker can't be reached, leaving the node's containers")
    .addOption(timeoutOption("how long to wait for the node's containers to be removed"))
    .addHelpText('after', examples('sudo berth uninstall', 'sudo berth uninstall --yes --data-dir /srv/berth'))
    .action((flags: UninstallFlags) => uninstall(context, flags, program.opts().dataDir !== undefined));
}
