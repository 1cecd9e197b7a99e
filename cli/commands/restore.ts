import { readFile } from 'node:fs/promises';
import type { Command } from 'commander';
import type { Restored } from '../../manager/index.ts';
import type { RestoreStatus } from '../../shared/api/restore.ts';
import { describeMoved } from '../../shared/api/restore-text.ts';
import { decryptBackup } from '../../shared/util/backup-file.ts';
import { InputError } from '../../shared/util/errors.ts';
import { whyUnreadable } from '../../shared/util/fs.ts';
import { plural } from '../../shared/util/quantity.ts';
import type { Context } from '../context.ts';
import { backupSecret } from '../daemon/backup-flags.ts';
import { withVariable } from '../daemon/flags.ts';
import { type At, atOption, type RepositoryFlags, readAccess, repositoryOptions } from '../daemon/repository-flags.ts';
import { etcdSettings, type StoreFlags, storeOptions } from '../daemon/store-flags.ts';
import { examples, nonEmpty } from '../flags.ts';

interface RestoreFlags extends StoreFlags, RepositoryFlags {
  repository?: string;
  at?: At;
  keyFile?: string;
  status?: boolean;
  confirm?: boolean;
}

/** How the nodes differ from the restored state, and what confirming does (or has begun to do) about it. */
function statusLines(
  { backupTakenAt, nodes, volumes = [], waiting = [] }: RestoreStatus,
  isConfirmed: boolean,
): string[] {
  if (backupTakenAt === null) return ['No restore is waiting to be confirmed.'];
  const lines = nodes.flatMap(({ name, heard, newer, gone }) => [
    ...(heard ? [] : [`${name}: has not connected; if it turns out to be ahead, the manager waits again`]),
    ...waiting.flatMap(({ service, node }) =>
      node === name ? `${name}: ${service} waits for this node, which may have its data` : [],
    ),
    ...(heard && newer.length + gone.length === 0 ? [`${name}: nothing to start or stop`] : []),
    ...newer.map((task) => `${name}: stop ${task}, which is newer`),
    ...gone.map((task) => `${name}: start ${task}, which is not running`),
  ]);
  const heading = isConfirmed
    ? `Confirmed. The cluster is going back to ${backupTakenAt}:`
    : `The manager's state is of ${backupTakenAt}. "berth restore --confirm" would do this:`;
  const stops = nodes.some(({ newer }) => newer.length > 0);
  const loss = `What was deployed since ${isConfirmed ? 'is being stopped' : 'would be stopped'}, and has to be deployed again. No volume is deleted or rolled back.`;
  return [heading, ...[...lines, ...volumes.map(describeMoved)].map((line) => `  ${line}`), ...(stops ? [loss] : [])];
}

function restoredLines({ backupTakenAt, nodes, services, managerNodes }: Restored, isOnEtcd: boolean): string[] {
  const own = managerNodes.length === 1 ? managerNodes[0] : `NAME (one of ${managerNodes.join(', ')})`;
  const [role, name] = managerNodes.length === 0 ? ['manager', ''] : ['up', `--name ${own} and `];
  const give = isOnEtcd ? 'Give it this --store,' : 'On a new machine, give it';
  return [
    `Restored the cluster as of ${backupTakenAt}: ${plural(nodes, 'node')} and ${plural(services, 'service')}.`,
    `Start the manager with "berth install ${role}". ${give} ${name}all the flags that it had.`,
    'If its address is new, give each agent --manager ADDRESS.',
    'If the nodes have changed since, nothing happens to them until you confirm: see "berth restore --status".',
  ];
}

async function load({ dataDir, output }: Context, file: string, flags: RestoreFlags): Promise<void> {
  const etcd = await etcdSettings(flags);
  const bytes = await readFile(file).catch((error: unknown) => {
    throw new InputError(`can't read ${file}: ${whyUnreadable(error)}`);
  });
  const content = await decryptBackup(bytes, () => backupSecret(flags.keyFile, 'read'), file);
  const { restoreBackup } = await import('../../manager/index.ts');
  const restored = await restoreBackup(content, dataDir, etcd);
  output.result(restored, () => restoredLines(restored, etcd !== undefined));
}

async function loadFromRepository(
  { dataDir, output }: Context,
  repository: string,
  flags: RestoreFlags,
): Promise<void> {
  const [etcd, access] = [await etcdSettings(flags), await readAccess(repository, flags)];
  const { restoreFromRepository } = await import('../../manager/index.ts');
  const restored = await restoreFromRepository(access, flags.at ?? {}, dataDir, etcd);
  output.result(restored, () => [
    ...restoredLines(restored, etcd !== undefined),
    'If the nodes are lost too: confirm, "berth node rm" each one, join new machines, and "berth snapshot restore" each stack.',
  ]);
}

export function addRestore(program: Command, context: Context): void {
  const { api, output } = context;
  const command = program
    .command('restore')
    .description(
      'Restore a cluster from a backup, or from snapshots\n\nWith the manager stopped, load the backup into an empty data directory or etcd. Then start the manager. If the nodes have changed since the backup, nothing happens to them until you review that with --status and accept it with --confirm.',
    )
    .argument('[file]', 'a file that `berth backup` wrote')
    .option(
      '--key-file <file>',
      'decrypt with the key in this file (default: BERTH_BACKUP_PASSPHRASE, or a prompt)',
      nonEmpty,
    )
    .option('--repository <repository>', 'load the state that `berth snapshot` saved there, and not a file', nonEmpty)
    .addOption(atOption())
    .option('--status', 'show how the nodes differ from the restored backup')
    .option('--confirm', 'stop the tasks that are newer than the backup, and start those that it has')
    .addHelpText(
      'after',
      examples(
        'berth restore cluster.backup',
        'berth restore cluster.backup --store etcd://10.0.0.1,10.0.0.2,10.0.0.3',
        'berth restore --repository /mnt/nas/berth --password-file restic.password',
        'berth restore --status',
      ),
    )
    .action(async (file: string | undefined, flags: RestoreFlags) => {
      const { repository, status, confirm = false } = flags;
      if ([file, repository, status, confirm].filter(Boolean).length !== 1)
        throw new InputError('give exactly one of: a backup file to load, --repository, --status, or --confirm');
      if (!repository && (flags.passwordFile || flags.envFile || flags.at))
        throw new InputError('--password-file, --env-file and --at go with --repository');
      if ((file || repository) && program.opts().cluster !== undefined)
        throw new InputError("a backup is loaded into this machine's data directory, so --cluster doesn't apply");
      if (file) return load(context, file, flags);
      if (repository) return loadFromRepository(context, repository, flags);
      const answer = await (confirm ? api.call('POST /v1/restore/confirm') : api.call('GET /v1/restore'));
      output.result(answer, () => statusLines(answer, confirm));
    });
  for (const option of repositoryOptions()) command.addOption(option);
  for (const option of storeOptions()) command.addOption(withVariable(option));
}
