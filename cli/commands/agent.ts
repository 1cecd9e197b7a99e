import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type AgentFlags, addDaemonOptions, agentSettings, nodeOptions, readJoinToken } from '../daemon/flags.ts';
import { runDaemon } from '../daemon/lifetime.ts';
import { createLog } from '../daemon/log.ts';
import { announce } from '../daemon/ready.ts';
import { examples } from '../flags.ts';

export function addAgent(program: Command, context: Context): void {
  const command = program
    .command('agent')
    .description("run an agent, which makes this machine a node and runs the node's containers")
    .addHelpText(
      'after',
      examples('berth agent --join TOKEN', 'berth agent --join TOKEN --name pi1 --label zone=attic', 'berth agent'),
    )
    .action(async (flags: AgentFlags & { join?: string; advertise?: string }) => {
      const { dataDir, output } = context;
      const { advertise } = flags;
      const settings = agentSettings(flags);
      const join = await readJoinToken(flags.join);
      await runDaemon(async (daemon) => {
        const log = await createLog(output, flags.logLevel);
        const { startAgent } = await import('../../agent/index.ts');
        const agent = await daemon.until(startAgent({ dataDir, join, advertise, ...settings, log }));
        daemon.onStop(() => agent.stop());
        void agent.connected.then(() => announce({ node: agent.name }));
        throw await daemon.until(agent.failed);
      }, 'agent');
    });
  addDaemonOptions(command, nodeOptions());
}
