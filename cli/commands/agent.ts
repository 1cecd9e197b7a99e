import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type AgentFlags, addDaemonOptions, agentSettings, nodeOptions, readJoinToken } from '../daemon/flags.ts';
import { runDaemon } from '../daemon/lifetime.ts';
import { writeReadyFile } from '../daemon/ready.ts';
import { examples } from '../flags.ts';

export function addAgent(program: Command, context: Context): void {
  const command = program
    .command('agent')
    .description(
      'Run an agent in the foreground\n\nThe agent joins this machine to a cluster as a node, and runs its containers. To have it start at boot, use `berth install agent`.',
    )
    .addHelpText(
      'after',
      examples('berth agent --join TOKEN', 'berth agent --join TOKEN --name pi1 --label zone=attic', 'berth agent'),
    )
    .action(async (flags: AgentFlags & { join?: string; advertise?: string }) => {
      const { dataDir, output } = context;
      const { advertise } = flags;
      const settings = agentSettings(flags);
      await (await import('../daemon/launch.ts')).launch('agent', context);
      const join = await readJoinToken(flags.join);
      await runDaemon(async (daemon) => {
        const log = (await import('../daemon/log.ts')).createLog(output, flags.logLevel);
        const { startAgent } = await import('../../agent/index.ts');
        const { DaemonUpgrade } = await import('../daemon/self-upgrade.ts');
        const selfUpgrade = new DaemonUpgrade('agent', daemon, dataDir, log);
        const agent = await daemon.until(startAgent({ dataDir, join, advertise, ...settings, selfUpgrade, log }));
        daemon.onStop(() => agent.stop());
        void agent.connected.then(() => writeReadyFile({ node: agent.name })).then(() => selfUpgrade.noteUp());
        throw await daemon.until(agent.failed);
      }, 'agent');
    });
  addDaemonOptions(command, nodeOptions());
}
