// The URL and the request that each kind of channel takes. No error here quotes a URL, which is a secret.

import { ChannelFormat, type ChannelRequest, type Notification } from '../../../shared/api/notifications.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { withoutTerminalCodes } from '../../../shared/util/text.ts';
import { VERSION } from '../../../shared/util/version.ts';
import type { Request } from '../registry/http.ts';

/** Within ntfy's 4,096 bytes in any script. */
const MAX_MESSAGE_LENGTH = 1200;
const MAX_TITLE_LENGTH = 200;
const DISCORD_MAX_LENGTH = 2000;
const DISCORD_SUPPRESS_EMBEDS = 4;
/** The lowest priorities at which a phone makes a sound, as whoever tests a channel expects. */
const AUDIBLE = { ntfy: 3, gotify: 4 };

/** These services refuse a plain webhook's body, so their own URLs need no --format. */
const KNOWN_HOSTS: [RegExp, ChannelFormat][] = [
  [/^hooks\.slack\.com$/, 'slack'],
  [/^(\w+\.)?discord(app)?\.com$/, 'discord'],
  [/^ntfy\.sh$/, 'ntfy'],
];

const EXAMPLES = 'write one such as https://HOST/PATH, ntfy://HOST/TOPIC or gotify://HOST/TOKEN';

/** Reads a channel's URL. `FORMAT://` stands for HTTPS, and `FORMAT+http://` for plain HTTP. */
export function readChannelUrl(request: ChannelRequest): { format: ChannelFormat; url: URL } {
  const [, scheme = '', rest = ''] = /^([a-z+]+):\/\/(\S+)$/i.exec(request.url.trim()) ?? [];
  const [named, transport = 'https', extra] = /^https?$/i.test(scheme)
    ? [undefined, scheme.toLowerCase()]
    : scheme.toLowerCase().split('+');
  const ofScheme = ChannelFormat.options.find((each) => each === named);
  if (
    (named !== undefined && !ofScheme) ||
    extra ||
    !/^https?$/.test(transport) ||
    !URL.canParse(`${transport}://${rest}`)
  )
    throw new InputError(`the URL can't be read; ${EXAMPLES}`);
  if (ofScheme && request.format && ofScheme !== request.format)
    throw new InputError(`the URL is for ${ofScheme}, and the format is ${request.format}; give only one of them`);
  const url = new URL(`${transport}://${rest}`);
  const format = ofScheme ?? request.format ?? KNOWN_HOSTS.find(([host]) => host.test(url.hostname))?.[1] ?? 'webhook';
  if (format === 'ntfy' && !/^[\w-]{1,64}$/.test(splitLast(url).last))
    throw new InputError(
      'an ntfy URL ends with its topic, which has up to 64 letters, digits, "-" and "_": ntfy://HOST/TOPIC',
    );
  if (format === 'gotify' && !url.searchParams.get('token') && /^(message)?$/.test(splitLast(url).last))
    throw new InputError("a Gotify URL ends with an application's token: gotify://HOST/TOKEN");
  return { format, url };
}

/** The last part of a URL's path, and the URL of the folder that it is in. */
function splitLast(url: URL): { last: string; base: URL } {
  const [, folder = '/', last = ''] = /^(.*\/)([^/]+)\/?$/.exec(url.pathname) ?? [];
  return { last, base: Object.assign(new URL(url), { pathname: folder }) };
}

/** A text that is too long loses its middle, since its end says what to type next. */
function plainText(text: string, maxLength: number): string {
  const plain = withoutTerminalCodes(text).replace(/(?!\n)[\p{Cc}\p{Bidi_Control}]/gu, ' ');
  if (plain.length <= maxLength) return plain;
  const endLength = Math.floor(maxLength / 4);
  return `${plain.slice(0, maxLength - endLength - 1)}…${plain.slice(-endLength)}`.replace(/\p{Surrogate}/gu, '');
}

/** Servers that copy Slack's format, such as Mattermost, ping for a bare `@name`. A zero-width space prevents that. */
function withoutMentions(text: string): string {
  return text.replace(/(?<![a-z\d])@(?=[\w&!])/gi, '@\u200b');
}

function slackText(text: string): string {
  return withoutMentions(text).replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
}

function discordText(text: string): string {
  return withoutMentions(text).replace(/[\\*_~`|<>[\]]|^[#-]/gm, '\\$&');
}

interface Post {
  url: URL;
  headers?: Record<string, string>;
  body: object;
}

const POSTS: Record<Exclude<ChannelFormat, 'heartbeat'>, (url: URL, notification: Notification) => Post> = {
  webhook: (url, notification) => ({ url, body: notification }),
  // As JSON, which goes to the server's root, so that no text is put in a header.
  ntfy(url, { title, message, status, kind }) {
    const { last: topic, base } = splitLast(url);
    const [priority, tag] = {
      firing: [4, 'warning'],
      resolved: [3, 'white_check_mark'],
      info: [2, 'information_source'],
    }[status];
    return {
      url: base,
      body: { topic, title, message, priority: kind === 'test' ? AUDIBLE.ntfy : priority, tags: [tag] },
    };
  },
  gotify(url, { title, message, status, kind }) {
    const { last, base } = splitLast(url);
    const inQuery = url.searchParams.get('token');
    const root = !inQuery || last === 'message' ? base.pathname : url.pathname.replace(/\/?$/, '/');
    const priority = kind === 'test' ? AUDIBLE.gotify : { firing: 8, resolved: 4, info: 2 }[status];
    const body = { title, message, priority };
    return {
      url: Object.assign(base, { pathname: `${root}message`, search: '' }),
      headers: { 'x-gotify-key': encodeURI(inQuery ?? last) },
      body,
    };
  },
  slack: (url, { title, message }) => ({
    url,
    body: { text: slackText(`${title}\n${message}`), mrkdwn: false, unfurl_links: false },
  }),
  discord(url, { title, message }) {
    const format = (body: string): string => `**${discordText(title)}**\n${discordText(body)}`;
    const whole = format(message);
    // Escaping can double a text's length.
    const content = whole.length <= DISCORD_MAX_LENGTH ? whole : format(plainText(message, MAX_MESSAGE_LENGTH / 2));
    return { url, body: { content, allowed_mentions: { parse: [] }, flags: DISCORD_SUPPRESS_EMBEDS } };
  },
};

/** A login in the URL is sent as Basic authentication. */
export function requestFor(
  format: ChannelFormat,
  url: URL,
  notification: Notification,
): { url: URL; request: Request } {
  if (format === 'heartbeat') return { url, request: { method: 'GET' } };
  const title = plainText(notification.title, MAX_TITLE_LENGTH);
  const post = POSTS[format](url, {
    ...notification,
    title,
    message: plainText(notification.message, MAX_MESSAGE_LENGTH),
  });
  const body = JSON.stringify(post.body);
  const headers = {
    ...post.headers,
    'content-type': 'application/json',
    'content-length': String(Buffer.byteLength(body)),
    'user-agent': `berth/${VERSION}`,
  };
  return { url: post.url, request: { method: 'POST', headers, body } };
}
