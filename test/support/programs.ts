import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { pushImage, referenceOf } from '../../scripts/lab/images/push.ts';
import type { ImageName } from '../../scripts/lab/images/recipes.ts';
import { eventually, untilPasses } from './eventually.ts';
import { lab } from './lab.ts';

/** Needs POSTGRES_PASSWORD to make a database. Has `VOLUME /var/lib/postgresql/data`. */
export const POSTGRES = referenceOf('postgres');
/** Has `VOLUME /data`. */
export const REDIS = referenceOf('redis');
export const NGINX = referenceOf('nginx');
export const SQLITE = referenceOf('sqlite');

/** Puts these images into the lab's registry, and moves their tags back if a test has moved them. */
export async function withImages(...names: ImageName[]) {
  for (const name of names) await pushImage(lab, name);
}

/** A Compose service that runs PostgreSQL. With no `volumes`, its data is in an anonymous volume. */
export function postgres(keys = {}) {
  return { image: POSTGRES, environment: { POSTGRES_PASSWORD: 'example' }, ...keys };
}

const PACE_MS = 50;
const SEARCH_MS = 250;
const ENGINE_TIMEOUT_MS = 2000;

/** Over TCP, where the temporary server that sets up a new database doesn't listen. */
const PSQL = ['psql', '-h', '127.0.0.1', '-U', 'postgres', '-qAt', '-v', 'ON_ERROR_STOP=1'];
const CREATE_TABLE = 'CREATE TABLE IF NOT EXISTS numbers (n integer PRIMARY KEY);';

/** A service, whether Berth or Docker Compose runs it, or one container by its name or id. */
type Database = { stack: string; service: string } | { container: string };

function isOf(database: Database, { Id, Names, Labels }) {
  if ('container' in database) return Id === database.container || Names.includes(`/${database.container}`);
  const { stack, service } = database;
  if (Labels['berth.service'] === `${stack}_${service}`) return true;
  return Labels['com.docker.compose.project'] === stack && Labels['com.docker.compose.service'] === service;
}

/** The database's running containers, as the engines list them. It takes no manager, and sees hosts that are cut off. */
export async function containersOf(database: Database) {
  const lists = lab.hosts.map(async (host) => {
    const abortSignal = AbortSignal.timeout(ENGINE_TIMEOUT_MS);
    // Tests stop engines.
    const running = await lab
      .engine(host)
      .listContainers({ abortSignal })
      .catch(() => []);
    return running.filter((container) => isOf(database, container)).map(({ Id }) => ({ host, id: Id }));
  });
  return (await Promise.all(lists)).flat();
}

/** Waits until the database runs in exactly one container and answers, and gives what psql prints for `statements`. */
export function sql(database: Database, statements: string) {
  return eventually(async () => {
    const containers = await containersOf(database);
    expect(containers, 'the running containers of the database').toHaveLength(1);
    return lab.docker(containers[0].host, 'exec', containers[0].id, ...PSQL, '-c', statements);
  });
}

/**
 * Inserts numbered rows into every running container of a database, through restarts and moves. An empty start, an
 * older copy and a second copy all show as acknowledged rows that are missing.
 */
class Writer {
  /** The numbers whose commits PostgreSQL has acknowledged. */
  acknowledged: number[] = [];
  #database: Database;
  #next = 1;
  /** The psql processes, by container id. */
  #sessions = new Map();
  #isStopped = false;
  #searching: Promise<void>;

  constructor(database: Database) {
    this.#database = database;
    this.#searching = this.#search();
  }

  /** Waits until `count` more commits are acknowledged. */
  async wrote(count = 10) {
    const goal = this.acknowledged.length + count;
    await untilPasses(() => expect(this.acknowledged.length, 'acknowledged commits').toBeGreaterThanOrEqual(goal));
  }

  /** The acknowledged rows that the database lacks now. Waits for it to answer, and works while writing goes on. */
  async missing() {
    const expected = [...this.acknowledged];
    if (expected.length === 0) throw new Error('no commit was acknowledged, so none can be missing');
    const present = new Set((await sql(this.#database, `${CREATE_TABLE} SELECT n FROM numbers`)).split('\n'));
    return expected.filter((n) => !present.has(String(n)));
  }

  async stop() {
    this.#isStopped = true;
    await this.#searching;
    for (const psql of this.#sessions.values()) psql.kill('SIGKILL');
    await eventually(() => this.#sessions.size === 0, { intervalMs: 20 });
  }

  async #search() {
    while (!this.#isStopped) {
      for (const { host, id } of await containersOf(this.#database))
        if (!this.#sessions.has(id)) this.#connect(host, id);
      await sleep(SEARCH_MS);
    }
  }

  #connect(host: string, id: string) {
    const psql = lab.spawn(host, ['docker', 'exec', '-i', id, ...PSQL], { stdio: ['pipe', 'pipe', 'ignore'] });
    this.#sessions.set(id, psql);
    psql.on('close', () => this.#sessions.delete(id));
    // psql prints the number only after the commit. A number that got no answer is not used again.
    const insert = () => psql.stdin.write(`INSERT INTO numbers VALUES (${this.#next++}) RETURNING n;\n`);
    psql.stdin.on('error', () => {}).write(`${CREATE_TABLE}\n`);
    createInterface({ input: psql.stdout }).on('line', (line) => {
      // Docker prints some failures of an exec here too.
      if (!/^\d+$/.test(line)) return;
      this.acknowledged.push(Number(line));
      setTimeout(insert, PACE_MS);
    });
    insert();
  }
}

/** Starts a steady writer, which ends with the test, and waits for its first commits. */
export async function startWriter(database: Database) {
  const writer = new Writer(database);
  onTestFinished(() => writer.stop());
  await writer.wrote();
  return writer;
}
