import { type Command, InvalidArgumentError } from 'commander';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';
import type { UiFlags } from '../ui/serve.ts';

function portNumber(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65_535) throw new InvalidArgumentError('it must be a port, up to 65535');
  return Number(text);
}

export function addUi(program: Command, context: Context): void {
  program
    .command('ui')
    .description('open the dashboard in a browser, signed in')
    .option('-p, --port <port>', 'the port to listen on, at 127.0.0.1 (default: any that is free)', portNumber)
    .option('--no-open', 'only print the link')
    .addHelpText('after', examples('berth ui', 'berth ui --no-open --port 7374'))
    .action(async (flags: UiFlags) => (await import('../ui/serve.ts')).serveUi(context, flags));
}
