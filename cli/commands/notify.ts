import { text } from 'node:stream/consumers';
import type { Command } from 'commander';
import { Option } from 'commander';
import type { ChannelFormat, ChannelView } from '../../shared/api/notifications.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty } from '../flags.ts';
import { table } from '../output/table.ts';

const FORMATS: ChannelFormat[] = ['webhook', 'ntfy', 'gotify', 'slack', 'discord', 'heartbeat'];

function channelTable(channels: ChannelView[]): string[] {
  return table(channels, {
    CHANNEL: ({ name }) => name,
    FORMAT: ({ format }) => format,
    HOST: ({ host }) => host,
    QUEUED: ({ queued }) => queued,
    NOTE: ({ error }) => error,
  });
}

/** A URL is a secret, and an error about an unknown name would quote it. */
function channelName(typed: string): string {
  if (/[:/]/.test(typed))
    throw new InputError('give the name of a channel, and not its URL; "berth notify ls" lists them');
  return typed;
}

export function addNotify(program: Command, context: Context): void {
  const { api, output } = context;
  const group = program
    .command('notify')
    .description('Get a message when something breaks, and when it recovers')
    .addHelpText('after', examples('berth notify add ntfy://ntfy.sh/TOPIC', 'berth notify test', 'berth notify ls'));

  group
    .command('add')
    .description('Add a webhook, ntfy, Gotify, Slack, Discord or a heartbeat')
    .argument('<url>', 'https://…, ntfy://HOST/TOPIC or gotify://HOST/TOKEN; - reads it from stdin')
    .addOption(
      new Option('--format <format>', 'what the URL takes (default: by its scheme or host, and else webhook)').choices(
        FORMATS,
      ),
    )
    .addOption(
      new Option(
        '--heartbeat',
        'fetch the URL every minute, so that a monitor notices when the manager is down',
      ).conflicts('format'),
    )
    .option('--name <name>', "the channel's name (default: its format)", nonEmpty)
    .addHelpText(
      'after',
      examples(
        'berth notify add ntfy://ntfy.sh/TOPIC',
        'berth notify add gotify+http://192.168.1.10:8080/TOKEN',
        'berth notify add - < slack-url.txt',
        'berth notify add --heartbeat https://monitor.example/ping/KEY',
      ),
    )
    .action(async (typed: string, flags: { format?: ChannelFormat; heartbeat?: boolean; name?: string }) => {
      const url = typed === '-' ? await text(process.stdin) : typed;
      const body = { url: url.trim(), format: flags.heartbeat ? 'heartbeat' : flags.format, name: flags.name } as const;
      const channel = await api.call('POST /v1/notifications', { body });
      output.result(channel, () => [
        `Added the channel ${channel.name}, to ${channel.host}. \`berth notify test ${channel.name}\` tries it.`,
      ]);
    });

  group
    .command('ls')
    .description('List the channels, and how delivery goes')
    .addHelpText('after', examples('berth notify ls'))
    .action(async () => {
      const channels = await api.call('GET /v1/notifications');
      output.result(channels, () => channelTable(channels));
    });

  group
    .command('test')
    .description('Send a test message now')
    .argument('[channel]', "a channel's name (default: all)")
    .addHelpText('after', examples('berth notify test', 'berth notify test ntfy'))
    .action(async (typed: string | undefined) => {
      const names = typed ? [channelName(typed)] : (await api.call('GET /v1/notifications')).map(({ name }) => name);
      if (names.length === 0) throw new Error('there is no channel; "berth notify add URL" adds one');
      const results = await Promise.all(
        names.map((name) => api.call('POST /v1/notifications/:name/test', { params: { name } })),
      );
      output.result(results, () =>
        results.map(({ name, error }) => `${name}: ${error ? `failed: ${error}` : 'delivered'}`),
      );
      if (results.some(({ error }) => error)) context.exitCode = 1;
    });

  group
    .command('rm')
    .description('Remove a channel, and drop the messages that wait for it')
    .argument('<channel>', "the channel's name")
    .addHelpText('after', examples('berth notify rm ntfy'))
    .action(async (typed: string) => {
      const channel = await api.call('DELETE /v1/notifications/:name', { params: { name: channelName(typed) } });
      output.result(channel, () => [`Removed the channel ${channel.name}.`]);
    });
}
