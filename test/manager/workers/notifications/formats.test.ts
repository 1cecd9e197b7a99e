import { expect, test } from 'vitest';
import { readChannelUrl, requestFor } from '../../../../manager/workers/notifications/formats.ts';

const HOSTILE = '@everyone _@channel_ <!here> <@U1> [a](b) `c` & \u001b[31mred\u202e\r\n# big';

/** Builds the request, and sends nothing. */
function postFor(typed, message = 'Cause.', title = 'Title', more = {}) {
  const { format, url } = readChannelUrl({ url: typed });
  const notification = { id: 'id', time: 'now', kind: 'service', status: 'firing', subjects: ['web'], title, message };
  const post = requestFor(format, url, { ...notification, ...more });
  return { url: post.url.href, headers: post.request.headers, body: JSON.parse(post.request.body) };
}

test.each([
  ['https://host.test/a?b=c', 'webhook', 'https://host.test/a?b=c'],
  ['https://hooks.slack.com/services/T/B/X', 'slack', 'https://hooks.slack.com/services/T/B/X'],
  ['https://discord.com/api/webhooks/1/x', 'discord', 'https://discord.com/api/webhooks/1/x'],
  ['https://ntfy.sh/topic', 'ntfy', 'https://ntfy.sh/topic'],
  ['gotify+http://host.test:8080/token', 'gotify', 'http://host.test:8080/token'],
])('%s is a URL for %s', (typed, format, href) => {
  const read = readChannelUrl({ url: typed });
  expect([read.format, read.url.href]).toEqual([format, href]);
});

test.each(['hush', 'ftp://host/hush', 'ntfy+ftp://host/hush', 'https://[hush', 'ntfy://host/hush!', 'gotify://hush/'])(
  'the error for %s does not quote it',
  (url) => expect(() => readChannelUrl({ url })).toThrow(/^(?!.*hush).*URL/),
);

test("ntfy gets JSON at the server's root, with the URL's login", () => {
  expect(postFor('ntfy://me:pw@host.test/sub/topic')).toMatchObject({
    url: 'https://me:pw@host.test/sub/',
    body: { topic: 'topic', title: 'Title', message: 'Cause.', priority: 4 },
  });
});

test.each(['sub/KEY', 'sub/message?token=KEY', 'sub?token=KEY'])('Gotify gets the token of %s in a header', (path) => {
  expect(postFor(`gotify://host.test/${path}`)).toMatchObject({
    url: 'https://host.test/sub/message',
    headers: { 'x-gotify-key': 'KEY' },
    body: { title: 'Title', message: 'Cause.', priority: 8 },
  });
});

test.each(['https', 'ntfy', 'gotify', 'slack', 'discord'])(
  '%s gets no control characters, and no text in a header',
  (scheme) => {
    const { body, headers } = postFor(`${scheme}://host.test/key`, HOSTILE, HOSTILE);
    expect(Object.values(body).join()).toContain('red');
    expect(Object.values(body).join()).not.toMatch(/(?!\n)[\p{Cc}\p{Bidi_Control}]|\[31m/u);
    expect(JSON.stringify(headers)).not.toContain('red');
  },
);

test('a test makes a sound, and news of an image does not', () => {
  const priorities = (kind) =>
    ['ntfy', 'gotify'].map(
      (scheme) => postFor(`${scheme}://host.test/key`, '', '', { kind, status: 'info' }).body.priority,
    );
  expect([priorities('test'), priorities('image')]).toEqual([
    [3, 4],
    [2, 2],
  ]);
});

test('Slack gets no markup and no mention', () => {
  const { body } = postFor('slack://host.test/key', HOSTILE, HOSTILE);
  expect(body.mrkdwn).toBe(false);
  expect(body.text).toContain('&lt;!here&gt;');
  expect(body.text).not.toMatch(/[<>]|@\w/);
});

test('Discord gets escaped text, and may ping nobody', () => {
  const { body } = postFor('discord://host.test/key', HOSTILE);
  expect(body.allowed_mentions).toEqual({ parse: [] });
  expect(body.content).toMatch(/^\*\*Title\*\*\n.*\\\[a\\\]\(b\) \\`c\\`.*\n\\# big$/);
  expect(body.content).not.toMatch(/@\w/);
});

test.each(['_', '語', '😀'])("a long text of %s fits each service's limit, and keeps its next command", (character) => {
  const [long, title] = [`${character.repeat(5000)}\nNext: berth ls`, character.repeat(500)];
  const { content } = postFor('discord://host.test/key', long, title).body;
  const { message } = postFor('ntfy://host.test/key', long, title).body;
  expect(content.length).toBeLessThanOrEqual(2000);
  expect(Buffer.byteLength(message)).toBeLessThanOrEqual(4096);
  for (const text of [content, message]) expect(text).toMatch(/^\P{Surrogate}*Next: berth ls$/u);
});
