import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type HostFlags, hostOptions, withVariable } from '../daemon/flags.ts';
import { examples } from '../flags.ts';
import { nodeFacts } from '../output/node-facts.ts';

export function addFingerprint(program: Command, { output }: Context): void {
  const command = program
    .command('fingerprint')
    .description('show what an agent would find on this machine; needs no cluster')
    .addHelpText('after', examples('berth fingerprint', 'berth fingerprint --config agent.yaml --json'))
    .action(async (flags: HostFlags) => {
      const { surveyHost } = await import('../../agent/index.ts');
      const node = await surveyHost(flags, (message) => output.warn([message]));
      output.result(node, () => nodeFacts(node));
    });
  for (const option of hostOptions()) command.addOption(withVariable(option));
}
