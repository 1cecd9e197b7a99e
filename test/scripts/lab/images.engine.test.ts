import { beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { startCluster } from '../../support/cluster.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { httpGet, lab, resetLab } from '../../support/lab.ts';
import { NGINX, POSTGRES, postgres, REDIS, SQLITE, sql, startWriter, withImages } from '../../support/programs.ts';

beforeAll(() => withImages('postgres', 'redis', 'nginx', 'sqlite'));
// Registered first, so that it runs after a test's cluster has ended.
beforeEach(() => onTestFinished(resetLab));

const DB = { container: 'db' };
const docker = (...args) => lab.docker('n1', ...args);
const startPostgres = (...flags) => docker('run', '-d', '--name=db', '-e', 'POSTGRES_PASSWORD=pw', ...flags, POSTGRES);
const volumesOf = (name) => docker('inspect', '-f', '{{range .Mounts}}{{.Type}} {{.Destination}}{{end}}', name);

async function expectCleanStop(name) {
  await docker('stop', name);
  expect(await docker('inspect', '-f', '{{.State.ExitCode}}', name)).toBe('0');
}

test('PostgreSQL initialises its volume, runs as its own user, and asks only other hosts for the password', async () => {
  await startPostgres('-p', '5432:5432', '-e', 'POSTGRES_DB=shop');
  await sql(DB, 'CREATE TABLE orders (n integer)');
  expect(await volumesOf('db')).toBe('volume /var/lib/postgresql/data');
  expect(await docker('exec', 'db', 'sh', '-c', 'cat /proc/1/comm; stat -c %U /proc/1')).toBe('postgres\npostgres');
  expect(await docker('exec', 'db', 'pg_isready')).toContain('accepting connections');
  expect(await docker('exec', 'db', 'pg_dump', '-U', 'postgres')).toContain('CREATE TABLE public.orders');

  const psql = ['psql', '-h', lab.address('n1'), '-U', 'postgres', '-Atc', 'SELECT current_database()', 'shop'];
  const connect = (password) =>
    docker('run', '--rm', '--network=host', '-e', `PGPASSWORD=${password}`, POSTGRES, ...psql);
  expect(await connect('pw')).toBe('shop');
  await expect(connect('wrong')).rejects.toThrow('password authentication failed');
  await expectCleanStop('db');
});

test('PostgreSQL makes no database without a password', async () => {
  await expect(docker('run', '--rm', POSTGRES)).rejects.toThrow('superuser password is not specified');
});

test('the writer goes on through a crash, and misses the rows that an empty start has lost', async () => {
  await startPostgres();
  const writer = await startWriter(DB);
  await docker('kill', 'db');
  await docker('start', 'db');
  await writer.wrote();
  expect(await writer.missing()).toEqual([]);

  await docker('rm', '-f', 'db');
  const lost = [...writer.acknowledged];
  await startPostgres();
  await writer.wrote();
  expect(await writer.missing()).toEqual(expect.arrayContaining(lost));
  expect(await writer.missing()).not.toContain(writer.acknowledged.at(-1));
});

test('the writer finds a service, and follows it into its next container', async () => {
  const cluster = await startCluster({ hosts: ['n1'] });
  const db = postgres({ volumes: ['rows:/var/lib/postgresql/data'] });
  await cluster.launch('shop', { services: { db }, volumes: { rows: {} } });
  const writer = await startWriter({ stack: 'shop', service: 'db' });
  await cluster.deploy('shop', { services: { db: { ...db, command: '-c work_mem=8MB' } }, volumes: { rows: {} } });
  await writer.wrote();
  expect(await writer.missing()).toEqual([]);
});

test('Redis answers other containers, and saves to its volume when it is stopped', async () => {
  await docker('run', '-d', '--name=cache', '-p', '6379:6379', REDIS);
  const cli = (...args) =>
    docker('run', '--rm', '--network=host', REDIS, 'redis-cli', '-h', lab.address('n1'), ...args);
  await untilPasses(async () => expect(await cli('set', 'key', 'kept')).toBe('OK'));
  expect(await volumesOf('cache')).toBe('volume /data');
  await expectCleanStop('cache');
  await docker('start', 'cache');
  await untilPasses(async () => expect(await cli('get', 'key')).toBe('kept'));
});

test('nginx serves its page, and has no volume', async () => {
  await docker('run', '-d', '--name=web', '-p', '8080:80', NGINX);
  expect(await eventually(() => httpGet(`http://${lab.address('n1')}:8080/`))).toContain('Welcome to nginx');
  expect(await volumesOf('web')).toBe('');
  await expectCleanStop('web');
});

test('SQLite keeps its rows in a volume', async () => {
  const sqlite = (statements) => docker('run', '--rm', '-v', 'rows:/data', SQLITE, 'sqlite3', '/data/db', statements);
  await sqlite('CREATE TABLE numbers (n); INSERT INTO numbers VALUES (1), (2)');
  expect(await sqlite('SELECT count(*) FROM numbers')).toBe('2');
});
