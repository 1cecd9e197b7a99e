import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { addDaemonOptions, readJoinToken } from '../daemon/flags.ts';
import { runDaemon } from '../daemon/lifetime.ts';
import { describeReady, howToJoin, writeReadyFile } from '../daemon/ready.ts';
import { type AllManagerFlags, allManagerOptions, readManagerFlags, runManager } from '../daemon/start-manager.ts';
import { examples } from '../flags.ts';
import { table } from '../output/table.ts';

export function addManager(program: Command, context: Context): void {
  const { api, output } = context;
  const command = program
    .command('manager')
    .description(
      "Run a manager in the foreground; list or remove managers\n\nA manager stores the cluster's state and decides what runs where. It runs no containers itself. To have it start at boot, use `berth install manager`.",
    )
    .addHelpText(
      'after',
      examples(
        'berth manager',
        'berth manager --listen :7000 --advertise nas.home.arpa:7000',
        'berth manager --store etcd://10.0.0.1,10.0.0.2,10.0.0.3 --join TOKEN',
      ),
    )
    .action(async (flags: AllManagerFlags) => {
      const { dataDir } = context;
      await (await import('../daemon/launch.ts')).launch('manager', context);
      const settings = await readManagerFlags({ ...flags, join: await readJoinToken(flags.join) });
      await runDaemon(async (daemon) => {
        const log = (await import('../daemon/log.ts')).createLog(output, flags.logLevel);
        const { DaemonUpgrade } = await import('../daemon/self-upgrade.ts');
        const selfUpgrade = new DaemonUpgrade('manager', daemon, dataDir, log);
        const { addresses, isLeading } = await runManager(daemon, { dataDir, ...settings, selfUpgrade, log });
        const ready = { managers: addresses, leading: isLeading };
        await writeReadyFile(ready);
        selfUpgrade.noteUp();
        const hint = await daemon.until(howToJoin(output, dataDir, { inForeground: true }));
        await output.item(ready, () => [describeReady(ready), ...hint]);
        await daemon.until(new Promise<never>(() => {}));
      }, 'manager');
    });
  addDaemonOptions(command, allManagerOptions());

  command
    .command('ls')
    .description('List the managers, and which one leads')
    .addHelpText('after', examples('berth manager ls'))
    .action(async () => {
      const managers = await api.call('GET /v1/managers');
      output.result(managers, () =>
        table(managers, {
          ADDRESS: (row) => row.addresses.join(),
          ROLE: (row) => row.role,
          VERSION: (row) => row.version,
        }),
      );
    });

  command
    .command('rm')
    .description('Remove a manager that is gone for good')
    .argument('<address>', "the manager's address, as `berth manager ls` shows it")
    .addHelpText('after', examples('berth manager rm 10.0.0.3:7373'))
    .action(async (address: string) => {
      const manager = await api.call('DELETE /v1/managers/:address', { params: { address } });
      output.result(manager, () => [`Removed the manager at ${address}.`]);
    });
}
