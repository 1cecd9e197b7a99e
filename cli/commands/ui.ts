import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, InvalidArgumentError } from 'commander';
import { messageOf } from '../../shared/util/errors.ts';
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
    .description(
      'Open the dashboard in a browser\n\nIt serves the dashboard on 127.0.0.1, signed in with your token, until you press Ctrl-C.',
    )
    .option('-p, --port <port>', 'the local port to listen on (default: any free port)', portNumber)
    .option('--no-open', 'print the link without opening a browser')
    .addHelpText('after', examples('berth ui', 'berth ui --no-open --port 7374'))
    .action((flags: UiFlags) => serveUi(context, flags));
}

/** How long the redirect file is kept for a browser that hasn't opened it yet. */
const BROWSER_TIMEOUT_MS = 60_000;

interface UiFlags {
  port?: number;
  open: boolean;
}

/** Fails before a link is printed, if the manager refuses the token or can't serve the page. */
async function checkManager({ api, cluster }: Context): Promise<void> {
  await api.call('GET /v1/cluster');
  (await cluster.open('GET', '/')).resume();
}

function serveUi(context: Context, { port = 0, open }: UiFlags): Promise<void> {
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
      await daemon.until(Promise.race([entered, sleep(BROWSER_TIMEOUT_MS, undefined, { ref: false })]));
      await remove();
    }
    await daemon.until(new Promise(() => {}));
  }, 'ui');
}
