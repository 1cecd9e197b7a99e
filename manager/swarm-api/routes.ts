import type { ServerResponse } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { setImmediate as yieldThread } from 'node:timers/promises';
import { isOlder } from '../../shared/model/engine-needs.ts';
import type { Task } from '../core/state/records.ts';
import type { ClusterSnapshot, Collection } from './collection.ts';
import { type Container, inspectionOf } from './container-json.ts';
import { CONTAINERS } from './containers.ts';
import { streamEvents } from './events.ts';
import { DockerError, sendError, sendJson } from './http.ts';
import { NETWORKS } from './networks.ts';
import { NODES } from './nodes.ts';
import { SERVICES } from './services.ts';
import type { Source, SwarmRequest } from './source.ts';
import { API_VERSION, HEADERS, infoOf, MIN_API_VERSION, swarmOf, versionOf } from './system.ts';
import { TASKS } from './tasks.ts';

/** How many rows are rendered at a time, which also bounds the memory held for a client that stops reading. */
const PAGE_SIZE = 200;

const SINGLES = new Map<string, (cluster: ClusterSnapshot) => object>(
  Object.entries({ version: versionOf, info: infoOf, swarm: swarmOf }),
);

/** The `berth` command to suggest, for a word in a path that this API doesn't serve. */
const ELSEWHERE = new Map([
  ['logs', 'use "berth logs"'],
  // `docker stack rm` lists them before it removes anything, so this is the refusal that it gets.
  ['secrets', 'use "berth secret ls". Nothing can be changed here: to remove a stack, use "berth rm"'],
  ['volumes', 'use "berth volume ls"'],
]);

type Read = <Result>(view: (cluster: ClusterSnapshot) => Result) => Promise<Result>;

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

/**
 * Streams a list in pages. The rows are selected at one moment, so a task that is replaced meanwhile appears exactly
 * once.
 */
async function sendList<Row>(
  read: Read,
  of: Collection<Row>,
  query: URLSearchParams,
  response: ServerResponse,
): Promise<void> {
  const pageOf = (cluster: ClusterSnapshot, rows: Row[], start: number): string =>
    rows
      .slice(start, start + PAGE_SIZE)
      .map(of.presenter(cluster, query))
      .map((row) => JSON.stringify(row))
      .join();
  const [rows, first] = await read((cluster) => {
    const selected = of.select(cluster, query);
    return [selected, pageOf(cluster, selected, 0)] as const;
  });
  response.writeHead(200, { 'Content-Type': 'application/json' });
  if (rows.length <= PAGE_SIZE) return void response.end(`[${first}]\n`);
  await pipeline(async function* () {
    yield `[${first}`;
    for (let start = PAGE_SIZE; start < rows.length; start += PAGE_SIZE) {
      // Yields between pages. A fast client would otherwise hold the thread while heartbeats wait.
      await yieldThread();
      yield `,${await read((cluster) => pageOf(cluster, rows, start))}`;
    }
    yield ']\n';
  }, response);
}

/** Answers with the list, or with the one record that `term` names. */
type Resource = (
  read: Read,
  term: string | undefined,
  query: URLSearchParams,
  response: ServerResponse,
) => Promise<void>;

function resourceOf<Row>(of: Collection<Row>): Resource {
  return async (read, term, query, response) => {
    if (term === undefined) return sendList(read, of, query, response);
    sendJson(response, 200, await read((cluster) => of.presenter(cluster, query)(of.find(cluster, term, query))));
  };
}

const RESOURCES = new Map([
  ['nodes', resourceOf(NODES)],
  ['services', resourceOf(SERVICES)],
  ['tasks', resourceOf(TASKS)],
  ['networks', resourceOf(NETWORKS)],
]);

async function route(source: Source, request: SwarmRequest, response: ServerResponse): Promise<void> {
  const { loop, peers, eventLog, traefik, traefikPolls } = source;
  const { url, hostname } = request;
  const read: Read = (view) =>
    loop.read((state, nowMs) => view({ state, nowMs, hostname, managers: peers.list(), stamps: eventLog.stamps }));
  const [path = '', search] = url.split(/\?(.*)/s);
  const [parts, query] = [partsOf(path), new URLSearchParams(search)];
  const [name = '', term] = parts;
  const [resource, single] = [RESOURCES.get(name), SINGLES.get(name)];
  if (name === 'services' && term === undefined) traefikPolls.notePoll(request);
  if (name === 'tasks' && term === undefined) {
    const select = (cluster: ClusterSnapshot): Task[] => {
      const tasks = TASKS.select(cluster, query);
      traefikPolls.noteTasks(request, tasks);
      return tasks;
    };
    return sendList(read, { ...TASKS, select }, query, response);
  }
  if (resource && parts.length <= 2) return resource(read, term, query, response);
  if (name === 'containers' && term === 'json' && parts.length === 2) {
    const select = (cluster: ClusterSnapshot): Container[] => {
      const containers = CONTAINERS.select(cluster, query);
      traefik.noteList(request, containers, cluster.nowMs);
      return containers;
    };
    return sendList(read, { ...CONTAINERS, select }, query, response);
  }
  if (name === 'containers' && term !== undefined && parts[2] === 'json' && parts.length === 3) {
    const container =
      traefik.asListed(request, term) ?? (await read((cluster) => CONTAINERS.find(cluster, term, query)));
    return sendJson(response, 200, inspectionOf(container));
  }
  if (term === undefined) {
    if (name === '_ping')
      return void response.writeHead(200, { 'Content-Type': 'text/plain', 'Content-Length': 2 }).end('OK');
    if (name === 'events') return streamEvents(source, request, query, response);
    if (single) return sendJson(response, 200, await read(single));
  }
  const topic = [name, parts.at(-1) ?? ''].find((word) => ELSEWHERE.has(word));
  const has = "Berth's copy of Docker's API has only nodes, services, tasks, containers, networks and events";
  throw new DockerError(404, `page not found: ${has}${topic ? `. For ${topic}, ${ELSEWHERE.get(topic)}` : ''}`);
}

export async function answer(source: Source, request: SwarmRequest, response: ServerResponse): Promise<void> {
  for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value);
  try {
    await route(source, request, response);
  } catch (error) {
    if (!(error instanceof DockerError)) throw error;
    sendError(response, error.status, error.message);
  }
}
