import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, InvalidArgumentError } from 'commander';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { runDaemon } from '../daemon/lifetime.ts';
import { examples } from '../flags.ts';
import { openerOf, openInBrowser } from '../ui/browser.ts';
import { startRelay } from '../ui/relay.ts';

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
    .action(async (flags: UiFlags) => (await import('./ui.ts')).serveUi(context, flags));
}

/** How long the file that leads a browser to the link waits for one. */
const BROWSER_PATIENCE_MS = 60_000;

export interface UiFlags {
  port?: number;
  open: boolean;
}

async function checkManager({ cluster }: Context): Promise<void> {
  const { version } = await cluster.call<{ version: string }>('GET', '/v1/cluster');
  try {
    (await cluster.open('GET', '/')).resume();
  } catch (error) {
    if (!(error instanceof Refusal && error.code === 'not-found')) throw error;
    throw new Error(`the manager (${version}) has no dashboard: ${error.message}`);
  }
}

export function serveUi(context: Context, { port = 0, open }: UiFlags): Promise<void> {
  const { cluster, output } = context;
  return runDaemon(async (daemon) => {
    await daemon.until(checkManager(context));
    const { url, entered, close } = await startRelay(cluster, port);
    daemon.onStop(async () => close());
    await output.item({ url }, () => [
      `The dashboard is at ${url}`,
      'Keep the link to yourself: it acts with your token until you stop this with Ctrl-C.',
    ]);
    const opener = open ? openerOf(process.env, process.platform) : undefined;
    const remove =
      opener &&
      (await openInBrowser(opener, url).catch((error: unknown) =>
        output.warn([`can't open a browser (${messageOf(error)}); open the link yourself`]),
      ));
    if (remove) {
      daemon.onStop(remove);
      await daemon.until(Promise.race([entered, sleep(BROWSER_PATIENCE_MS, undefined, { ref: false })]));
      await remove();
    }
    await daemon.until(new Promise(() => {}));
  });
}
