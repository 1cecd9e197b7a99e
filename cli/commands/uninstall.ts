import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { InputError } from '../../shared/errors.ts';
import type { Context } from '../context.ts';
import { examples, timeoutOption } from '../flags.ts';
import type { Installation, RemovalOptions } from '../install/removal.ts';
import { unitFile } from '../install/unit.ts';

interface UninstallFlags extends RemovalOptions {
  yes?: boolean;
}

const HOLDS = {
  manager: "the manager's data: the cluster's keys and, unless it is on etcd, all its stacks and secrets",
  agent: "the agent's data",
};

function whatGoes({ units, node, folders }: Installation): string[] {
  return [
    ...units.map(({ role }) => `the unit ${unitFile(role)}`),
    ...(node
      ? [`the node ${node}: its containers, networks, devices, rules and secrets, and the images that it fetched`]
      : []),
    ...folders.map(({ holder, path }) => `${path}, ${HOLDS[holder]}`),
  ];
}

function afterwards({ dataDir, node, folders }: Installation): string[] {
  const hadManager = folders.some(({ holder }) => holder === 'manager');
  return [
    ...(existsSync(dataDir) ? [`${dataDir} stays, with whatever else is in it.`] : []),
    ...(node && !hadManager ? [`Its cluster lists ${node} as down until you run "berth node rm ${node}" there.`] : []),
  ];
}

async function confirm(): Promise<void> {
  if (!process.stdin.isTTY) throw new InputError('nothing was removed: with no terminal to ask on, give --yes');
  const { createInterface } = await import('node:readline');
  process.stderr.write('This cannot be undone. Type "yes" to go on: ');
  for await (const line of createInterface({ input: process.stdin })) {
    if (line.trim().toLowerCase() === 'yes') return;
    break;
  }
  throw new Error('nothing was removed');
}

async function uninstall({ dataDir, output }: Context, flags: UninstallFlags, hasDataDir: boolean): Promise<void> {
  const { findInstallations, removeAll } = await import('../install/removal.ts');
  const found = await findInstallations(dataDir, hasDataDir);
  const removed = {
    units: found.flatMap(({ units }) => units.map(({ role }) => unitFile(role))),
    nodes: found.flatMap(({ node }) => node ?? []),
    folders: found.flatMap(({ folders }) => folders.map(({ path }) => path)),
  };
  if (found.length === 0)
    return output.result(removed, () => [`Nothing to remove: Berth has no unit for ${dataDir}, and no data there.`]);
  // On stderr, so that it stands beside the question under --json too.
  const lines = found.flatMap(whatGoes).map((line) => `  - ${line}`);
  output.complain(['This removes:', ...lines, 'Volumes and bound folders stay.'].join('\n'));
  if (!flags.yes) await confirm();
  await removeAll(found, flags, output);
  output.result(removed, () => [
    'Removed.',
    ...found.flatMap(afterwards),
    'To remove the program too: npm uninstall --global berth-orchestrator',
  ]);
}

export function addUninstall(program: Command, context: Context): void {
  program
    .command('uninstall')
    .description("take back all that Berth put on this machine, a manager's store included; volumes stay")
    .option('-y, --yes', "don't ask")
    .option('--force', "go on even if Docker can't be reached, and leave the node's containers, devices and rules")
    .addOption(timeoutOption())
    .addHelpText('after', examples('sudo berth uninstall', 'sudo berth uninstall --yes --data-dir /srv/berth'))
    .action((flags: UninstallFlags) => uninstall(context, flags, program.opts().dataDir !== undefined));
}
