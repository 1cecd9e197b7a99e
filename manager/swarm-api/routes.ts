import type { ServerResponse } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isOlder } from '../../shared/util/api-version.ts';
import type { Collection, Scene } from './collection.ts';
import { type Container, inspectionOf } from './container-shapes.ts';
import { CONTAINERS } from './containers.ts';
import { streamEvents } from './events.ts';
import { DockerError, sendError, sendJson } from './http.ts';
import { NETWORKS } from './networks.ts';
import { NODES } from './nodes.ts';
import { SERVICES } from './services.ts';
import type { Question, Source } from './source.ts';
import { API_VERSION, HEADERS, infoOf, MIN_API_VERSION, swarmOf, versionOf } from './system.ts';
import { TASKS } from './tasks.ts';

/** All that is made at a time, and all that is held for a reader that has stopped reading. */
const PAGE_SIZE = 200;

const SINGLES = new Map<string, (scene: Scene) => object>(
  Object.entries({ version: versionOf, info: infoOf, swarm: swarmOf }),
);

/** Where else to look, by a word of the path. */
const ELSEWHERE = new Map([
  ['logs', 'use "berth logs"'],
  // `docker stack rm` lists them before it removes anything, so this is the refusal that it gets.
  ['secrets', 'use "berth secret ls". Nothing can be changed here: to remove a stack, use "berth rm"'],
  ['volumes', 'use "berth volume ls"'],
]);

type Read = <Result>(view: (scene: Scene) => Result) => Promise<Result>;

function checkVersion(version: string): void {
  if (isOlder(API_VERSION, version))
    throw new DockerError(400, `client version ${version} is too new. Maximum supported API version is ${API_VERSION}`);
  if (isOlder(version, MIN_API_VERSION))
    throw new DockerError(
      400,
      `client version ${version} is too old. Minimum supported API version is ${MIN_API_VERSION}`,
    );
}

function partsOf(path: string): string[] {
  try {
    const parts = path.split('/').filter(Boolean).map(decodeURIComponent);
    if (/^v[\d.]+$/.test(parts[0] ?? '')) checkVersion(parts.shift()?.slice(1) ?? '');
    return parts;
  } catch (error) {
    throw error instanceof URIError ? new DockerError(400, 'the path has a "%" that encodes nothing') : error;
  }
}

/** The rows are those of one moment, so a task that is replaced meanwhile is neither missed nor there twice. */
async function sendList<Row>(
  read: Read,
  of: Collection<Row>,
  query: URLSearchParams,
  response: ServerResponse,
): Promise<void> {
  const pageOf = (scene: Scene, rows: Row[], start: number): string =>
    JSON.stringify(rows.slice(start, start + PAGE_SIZE).map(of.presenter(scene, query))).slice(1, -1);
  const [rows, first] = await read((scene) => {
    const selected = of.select(scene, query);
    return [selected, pageOf(scene, selected, 0)] as const;
  });
  response.writeHead(200, { 'Content-Type': 'application/json' });
  if (rows.length <= PAGE_SIZE) return void response.end(`[${first}]\n`);
  await pipeline(async function* () {
    yield `[${first}`;
    for (let start = PAGE_SIZE; start < rows.length; start += PAGE_SIZE) {
      // A reader that keeps up would otherwise have the manager to itself, while heartbeats wait.
      await nextTurn();
      yield `,${await read((scene) => pageOf(scene, rows, start))}`;
    }
    yield ']\n';
  }, response);
}

/** With a term, the one record that it names. */
type Resource = (
  read: Read,
  term: string | undefined,
  query: URLSearchParams,
  response: ServerResponse,
) => Promise<void>;

function resourceOf<Row>(of: Collection<Row>): Resource {
  return async (read, term, query, response) => {
    if (term === undefined) return sendList(read, of, query, response);
    sendJson(response, 200, await read((scene) => of.presenter(scene, query)(of.find(scene, term, query))));
  };
}

const RESOURCES = new Map([
  ['nodes', resourceOf(NODES)],
  ['services', resourceOf(SERVICES)],
  ['tasks', resourceOf(TASKS)],
  ['networks', resourceOf(NETWORKS)],
]);

async function route(source: Source, question: Question, response: ServerResponse): Promise<void> {
  const { loop, peers, chronicle, traefik } = source;
  const { url, hostname } = question;
  const read: Read = (view) =>
    loop.read((state, nowMs) => view({ state, nowMs, hostname, managers: peers.list(), stamps: chronicle.stamps }));
  const [path = '', search] = url.split(/\?(.*)/s);
  const [parts, query] = [partsOf(path), new URLSearchParams(search)];
  const [name = '', term] = parts;
  const [resource, single] = [RESOURCES.get(name), SINGLES.get(name)];
  if (resource && parts.length <= 2) return resource(read, term, query, response);
  if (name === 'containers' && term === 'json' && parts.length === 2) {
    const select = (scene: Scene): Container[] => {
      const containers = CONTAINERS.select(scene, query);
      traefik.noteList(question, containers, scene.nowMs);
      return containers;
    };
    return sendList(read, { ...CONTAINERS, select }, query, response);
  }
  if (name === 'containers' && term !== undefined && parts[2] === 'json' && parts.length === 3) {
    const container = traefik.asListed(question, term) ?? (await read((scene) => CONTAINERS.find(scene, term, query)));
    return sendJson(response, 200, inspectionOf(container));
  }
  if (term === undefined) {
    if (name === '_ping')
      return void response.writeHead(200, { 'Content-Type': 'text/plain', 'Content-Length': 2 }).end('OK');
    if (name === 'events') return streamEvents(source, question, query, response);
    if (single) return sendJson(response, 200, await read(single));
  }
  const topic = [name, parts.at(-1) ?? ''].find((word) => ELSEWHERE.has(word));
  const has = "Berth's copy of Docker's API has only nodes, services, tasks, containers, networks and events";
  throw new DockerError(404, `page not found: ${has}${topic ? `. For ${topic}, ${ELSEWHERE.get(topic)}` : ''}`);
}

export async function answer(source: Source, question: Question, response: ServerResponse): Promise<void> {
  for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value);
  try {
    await route(source, question, response);
  } catch (error) {
    if (!(error instanceof DockerError)) throw error;
    sendError(response, error.status, error.message);
  }
}
