// An exported file deploys as unchanged.
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { toStackSpec } from '../../../../../cli/compose/index.ts';
import { mountExtension, serviceExtension, volumeExtension } from '../../../../../cli/compose/schema/extension.ts';
import { ROWS } from '../../../../../cli/compose/translate/table.ts';
import { SETTING_ROWS } from '../../../../../shared/model/settings.ts';
import { load } from '../../../../cli/compose/project.ts';
import { berth } from '../../../../cli/support.ts';
import { changesOf, cluster, deploy, ok, project, roundTrip } from './support.ts';

const EVERY_KEY = readFileSync(join(import.meta.dirname, 'every-key.yaml'), 'utf8');

/** These need an engine, a node or an export, and have tests of their own. */
const TESTED_APART = ['build', 'x-berth.project_node', 'x-berth.version'];

const demo = (services, rest = {}) => JSON.stringify({ name: 'demo', services, ...rest });

test('every-key.yaml has every applied key, so that a key which the export leaves out fails the round trip', () => {
  const { services, volumes } = parse(EVERY_KEY);
  const own = ({ schema }) => Object.keys(schema.properties).map((key) => `x-berth.${key}`);
  const unused = (keys, holders) =>
    keys.filter(
      (key) =>
        !TESTED_APART.includes(key) &&
        holders.every((holder) => key.split('.').reduce((part, step) => part?.[step], holder) === undefined),
    );
  const mounts = Object.values(services).flatMap((service) => service.volumes ?? []);
  const csi = Object.keys(volumeExtension.schema.properties.csi.properties).map((key) => `x-berth.csi.${key}`);
  expect(
    [
      ...unused([...Object.keys(ROWS), ...own(serviceExtension)], Object.values(services)),
      ...unused([...own(volumeExtension), ...csi], Object.values(volumes)),
      ...unused(own(mountExtension), mounts),
    ],
    'use these in every-key.yaml, and write them in manager/core/views/export/',
  ).toEqual([]);
});

test('every-key.yaml sets every setting to something other than its default', async () => {
  const files = { 'compose.yaml': EVERY_KEY, 'seccomp.json': '{}', 'secret.txt': 'secret', 'conf/a.txt': 'a' };
  const { stack } = await toStackSpec(await load(files, { env: { WORD: 'word' }, profiles: ['on'] }));
  const set = stack.services.flatMap(({ task }) => Object.keys(task.container.settings ?? {}));
  expect(SETTING_ROWS.filter(({ field }) => !set.includes(field)).map(({ key }) => key)).toEqual([]);
});

test('every applied key comes back', async () => {
  await cluster();
  vi.stubEnv('WORD', 'word');
  const file = project({
    'compose.yaml': EVERY_KEY,
    'seccomp.json': '{ "defaultAction": "SCMP_ACT_ALLOW", "comment": "a: $b" }',
    'secret.txt': 'secret',
    'conf/a.txt': 'a',
  });
  await ok('secret', 'create', 'theirs', file);
  const { warnings } = await deploy(file, '--profile', 'on');
  expect(warnings.filter((warning) => warning.includes('not applied'))).toEqual([]);
  vi.stubEnv('WORD', undefined);
  await roundTrip();
});

const AWKWARD = [
  ...['$', '$$', '$A', '${A}', '${A:?b}', '${HIDDEN:?needs an admin token}', 'a$', '\\', '\\n', '"', "'", `'"`, ''],
  ...['no', 'on', 'y', 'null', '~', 'true', '1.10', '010', '0o17', '0X1F', '0b11', '1_000', '1_0e3', '1e3', '+1', '.5'],
  ...['22:22', '2001-12-14', '<<', '=', '*a', '&a', '!a', '#a', 'a #b', 'a: b', '- a', '[a]', '{a}', 'a,b', '---', '%'],
  ...[
    ' ',
    ' a',
    'a ',
    '\n',
    'a\n',
    'a\n\n',
    '\na',
    'a\nb',
    ' a\nb',
    'a \nb',
    'a\n b\n',
    'a\n\n\nb',
    'a\n---\nb',
    'a\n# b',
  ],
  ...['\t', 'a\tb', 'a\r\nb', '\x1b[31m', '\x7f', '\x85', '\xa0', 'a\u2028b', 'a\u202eb', '\ufeffa', 'é 日本 🚢'],
  `${'long '.repeat(300)}\n \n`,
];

test('awkward text comes back, in values and in keys', async () => {
  await cluster();
  const escaped = AWKWARD.map((text) => text.split('$').join('$$'));
  const web = {
    image: 'app',
    command: escaped,
    entrypoint: escaped.filter((text) => !text.includes('\n')),
    environment: Object.fromEntries(escaped.map((text, index) => [`V${index}`, text])),
    labels: Object.fromEntries(
      [...AWKWARD.filter(Boolean), 'x-a', '__proto__a'].map((text) => [text.slice(0, 99), 'a']),
    ),
  };
  await deploy(project(demo({ web, no: { image: 'app' }, 1.5: { image: 'app', depends_on: ['no'] } })));
  expect(parse(await roundTrip()).services.web.command).toEqual(escaped);
  expect(changesOf(await deploy(project(await ok('export', 'demo', '--json'))))).toEqual([]);
});

test('a scaled, a stopped and a restarted service stay as they are', async () => {
  const { admin } = await cluster();
  await deploy(project(demo({ a: { image: 'app' }, b: { image: 'app' }, c: { image: 'app' }, d: { image: 'app' } })));
  await ok('scale', 'demo_a=3', 'demo_d=0', '--detach');
  await admin.call('POST', '/v1/stop', { names: ['demo_b'] });
  await admin.call('POST', '/v1/restart', { names: ['demo_c'] });
  const { services } = parse(await roundTrip());
  expect(Object.values(services).map(({ deploy }) => deploy?.replicas)).toEqual([3, undefined, undefined, 0]);
  expect(await ok('inspect', 'demo')).toMatch(/^demo_b +app +stopped$/m);
});

test('a tag stays on its digest', async () => {
  const { admin } = await cluster();
  const imageDigest = `sha256:${'2'.repeat(64)}`;
  const task = {
    container: { image: 'app:1', networkMode: 'host' },
    placement: { imagePlatforms: ['linux/arm64'] },
    imageDigest,
  };
  await admin.call('PUT', '/v1/stacks/demo', {
    name: 'demo',
    keep: [],
    services: [{ name: 'web', mode: 'replicated', task }],
  });
  expect(parse(await roundTrip()).services.web.image).toBe('app:1');
  expect(await ok('inspect', 'demo')).toContain('app:1@sha256:222222222222');
});

test('two versions of one secret, as `--only` leaves them, both come back', async () => {
  await cluster();
  const user = { image: 'app', secrets: ['word'] };
  const compose = demo({ a: user, b: user }, { secrets: { word: { file: 'word' } } });
  const file = project({ 'compose.yaml': compose, word: 'old' });
  await deploy(file);
  await deploy(project({ word: 'new' }, dirname(file)), '--only', 'b');
  expect(Object.keys(parse(await roundTrip()).secrets)).toEqual(['word', 'word_2']);
});

test("a secret's version is of no use to another stack", async () => {
  await cluster();
  const compose = demo({ web: { image: 'app', secrets: ['word'] } }, { secrets: { word: { file: 'word' } } });
  await deploy(project({ 'compose.yaml': compose, word: 'a' }));
  const { code, stderr } = await berth('deploy', '-f', project(await ok('export', 'demo')), '--detach', 'other');
  expect([code === 0, stderr]).toEqual([
    false,
    expect.stringContaining("other doesn't have that version of the secret word"),
  ]);
});

test('an older revision deploys as it was, with its secret and its count', async () => {
  await cluster();
  const secrets = { word: { file: 'word' } };
  const file = project({
    'compose.yaml': demo({ web: { image: 'app:1', secrets: ['word'] } }, { secrets }),
    word: 'a',
  });
  await deploy(file);
  const first = parse(await ok('export', 'demo'));
  const web = { image: 'app:2', secrets: ['word'], deploy: { replicas: 2 } };
  await deploy(project({ 'compose.yaml': demo({ web }, { secrets }), word: 'b' }, dirname(file)));
  await deploy(project(await ok('export', 'demo', '--revision', '1')));
  first.services.web.deploy = { replicas: 1 };
  expect(parse(await ok('export', 'demo'))).toEqual(first);
  expect((await berth('export', 'demo', '--revision', '9')).stderr).toContain('demo has no revision 9');
});

test('one service is shown alone, with what it uses and the revision that last changed it', async () => {
  await cluster();
  const services = { db: { image: 'db', volumes: ['data:/data'] }, web: { image: 'app:1' } };
  const file = project(demo(services, { volumes: { data: null } }));
  await deploy(file);
  await deploy(project(demo({ ...services, web: { image: 'app:2' } }, { volumes: { data: null } }), dirname(file)));
  const [db, web] = [await ok('inspect', 'demo_db', '--json'), await ok('inspect', 'demo_web', '--json')].map(
    JSON.parse,
  );
  expect([db.revision, web.revision, db.source.files]).toEqual([1, 2, [file]]);
  expect([Object.keys(db.compose.services), db.compose.volumes, web.compose.volumes]).toEqual([
    ['db'],
    { data: {} },
    undefined,
  ]);
  expect(changesOf(await deploy(project(db.yaml), '--only', 'db'))).toEqual([]);
  expect((await berth('export', 'demo_db')).stderr).toContain('that is a service of the stack demo');
});

test('the file reads as if a person wrote it', async () => {
  await cluster();
  const compose = `name: demo

services:
  db:
    image: postgres:16
    restart: unless-stopped
    environment:
      PASSWORD: pa$$word
    volumes:
      - data:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready
      interval: 10s

  web:
    image: app:1
    command: [serve, --port, "80"]
    restart: on-failure:3
    ports:
      - "8080:80"
    volumes:
      - /srv/media:/media:ro,z
    depends_on:
      - db
    deploy:
      resources:
        limits:
          memory: 512m

volumes:
  data: {}
`;
  await deploy(project(compose));
  expect(await ok('export', 'demo')).toBe(compose);
});
