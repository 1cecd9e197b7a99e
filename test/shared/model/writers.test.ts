import { expect, test } from 'vitest';
import { sharedDataMount, writerOf } from '../../../shared/model/writers.ts';

const PG = '/var/lib/postgresql/data';
const bind = (source, target, more = {}) => ({ type: 'bind', source, target, ...more });
const nfs = (source, device) => ({
  type: 'volume',
  source,
  target: PG,
  driverOptions: { type: 'nfs', o: 'addr=nas', device },
});
const postgres = (more = {}) => ({ image: 'postgres:16', mounts: [bind('/srv/pg', PG)], ...more });
const sonarr = (config) => ({ image: 'sonarr', mounts: [bind(config, '/config'), bind('/srv/tv', '/tv')] });
const secondWriterAt = (a, b, multiWriter) =>
  sharedDataMount(writerOf('a', 'a_x', a, multiWriter), writerOf('b', 'b_y', b))?.target;

test.for([
  ['the same service', postgres(), postgres()],
  ['another tag and registry', postgres(), postgres({ image: 'mirror:5000/library/postgres:17-alpine' })],
  ['other options', postgres(), postgres({ command: ['-c', 'max_connections=200'] })],
  ['its server by name', postgres(), postgres({ command: ['postgres', '-c', 'fsync=on'] })],
  ['the folder above', postgres(), postgres({ mounts: [bind('/srv/pg', '/var/lib/postgresql')] }), false],
  [
    'the same files through the folder above',
    postgres({ mounts: [bind('/srv/pg/data', PG)] }),
    postgres({ mounts: [bind('/srv/pg', '/var/lib/postgresql')] }),
  ],
  [
    'one share under two names',
    postgres({ mounts: [nfs('a_pg', ':/pg')] }),
    postgres({ mounts: [nfs('b_pg', ':/pg')] }),
  ],
  ['two shares', postgres({ mounts: [nfs('pg', ':/a')] }), postgres({ mounts: [nfs('pg', ':/b')] }), false],
  ...['/logs', '/etc/postgresql'].map((target) => [
    `its own ${target}`,
    postgres({ mounts: [bind('/srv/pg', PG), bind('/a', target)] }),
    postgres({ mounts: [bind('/srv/pg', PG), bind('/b', target)] }),
  ]),
  ['a backup with its image', postgres(), postgres({ command: ['pg_dumpall', '-f', '/backup/all.sql'] }), false],
  ['a backup with another', postgres(), postgres({ image: 'restic' }), false],
  ['a reader', postgres(), postgres({ mounts: [bind('/srv/pg', PG, { readOnly: true })] }), false],
])('PostgreSQL beside one with %s', ([, a, b, isSecondWriter = true]) => {
  expect([secondWriterAt(a, b) !== undefined, secondWriterAt(b, a) !== undefined]).toEqual([
    isSecondWriter,
    isSecondWriter,
  ]);
});

test('copies of a program are duplicate writers only if they share their config too', () => {
  expect(secondWriterAt(sonarr('/srv/a'), sonarr('/srv/b'))).toBeUndefined();
  expect(secondWriterAt(sonarr('/srv/a'), sonarr('/srv/a'))).toBe('/config');
  const withConfig = (version) => ({
    image: 'app',
    mounts: [bind('/srv/tv', '/tv')],
    files: [{ kind: 'config', version, target: '/app.yml' }],
  });
  expect([secondWriterAt(withConfig('1'), withConfig('2')), secondWriterAt(withConfig('1'), withConfig('1'))]).toEqual([
    undefined,
    '/tv',
  ]);
});

test.for([
  ['app', ['bundle', 'exec', 'puma'], ['bundle', 'exec', 'sidekiq']],
  ['python:3', ['python', '-m', 'fetch'], ['python', '-m', 'index']],
  ['box', ['sh', '-c', 'download'], ['sh', '-c', 'index']],
  ['redis', ['redis-server'], ['redis-cli', '--rdb', '/data/copy.rdb']],
])('two programs of the image %s are not duplicate writers', ([image, a, b]) => {
  const run = (command) => ({ image, command, mounts: [bind('/srv/x', '/data')] });
  expect([secondWriterAt(run(a), run(b)), secondWriterAt(run(a), run(a))]).toEqual([undefined, '/data']);
});

test('multi_writer allows a second writer, and one service under two orchestrators is one whatever it runs', () => {
  expect(secondWriterAt(postgres(), postgres(), [PG])).toBeUndefined();
  const [built, pulled] = ['shop-db', 'postgres'].map((image) => writerOf('shop', 'shop_db', postgres({ image })));
  expect(sharedDataMount(built, pulled)?.target).toBe(PG);
});
