import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { addDaemonOptions, type ManagerFlags, managerOptions, managerSettings } from '../daemon/flags.ts';
import { howToJoin } from '../daemon/hints.ts';
import { runDaemon } from '../daemon/lifetime.ts';
import { createLog } from '../daemon/log.ts';
import { examples } from '../flags.ts';

export function addManager(program: Command, context: Context): void {
  const command = program
    .command('manager')
    .description('run a manager alone')
    .addHelpText('after', examples('berth manager', 'berth manager --listen :7000 --advertise nas.home.arpa:7000'))
    .action(async (flags: ManagerFlags) => {
      const { dataDir, output } = context;
      const settings = managerSettings(flags);
      await runDaemon(async (daemon) => {
        const log = await createLog(output, flags.logLevel);
        const { startManager } = await import('../../manager/index.ts');
        const manager = await startManager({ dataDir, ...settings, log });
        daemon.onStop(() => manager.stop());
        await output.item({ managers: manager.addresses }, () => [
          `The manager is up at ${manager.addresses.join(', ')}.`,
          ...howToJoin(dataDir),
        ]);
        await daemon.until(new Promise<never>(() => {}));
      });
    });
  addDaemonOptions(command, managerOptions());
}
