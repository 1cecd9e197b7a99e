import type { ServerResponse } from 'node:http';
import { type SwarmEvent, scopeOf } from './chronicle.ts';
import { imageNamesOf } from './container.ts';
import { Filters } from './filters.ts';
import { DockerError, SWARM_LIMITS } from './http.ts';
import type { Question, Source } from './source.ts';

/** Docker holds each of these against an event's id and name, whatever the event's type. */
const ACTOR_KEYS = ['config', 'container', 'daemon', 'network', 'node', 'plugin', 'secret', 'service', 'volume'];
/** A timer takes no more. The stream ends then, as it does when the manager stops. */
const LONGEST_WAIT_MS = 2 ** 31 - 1;

function readTime(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (!text) return undefined;
  if (!/^-?\d{1,12}(\.\d+)?$/.test(text))
    throw new DockerError(400, `invalid value for ${name}: write seconds since 1970`);
  return Number(text) * 1000;
}

function passes(filters: Filters, event: SwarmEvent): boolean {
  const { type, action, id, attributes } = event;
  return (
    filters.is('type', type) &&
    // `health_status` stands for `health_status: healthy` and the others.
    filters.is('event', action, action.replace(/:.*/, '')) &&
    filters.is('scope', scopeOf(event)) &&
    filters.is('image', id, ...(type === 'container' ? imageNamesOf(attributes.image ?? '') : [])) &&
    filters.labelled('label', attributes, 'engine') &&
    ACTOR_KEYS.every((key) => filters.begins(key, id, attributes.name ?? ''))
  );
}

function lineOf(event: SwarmEvent): string {
  const { type, action, id, attributes, atMs } = event;
  // Docker has these three up to API 1.51, and older clients read them.
  const older = type === 'container' && { status: action, id, from: attributes.image };
  const line = {
    ...older,
    Type: type,
    Action: action,
    Actor: { ID: id, Attributes: attributes },
    scope: scopeOf(event),
  };
  return `${JSON.stringify({ ...line, time: Math.floor(atMs / 1000), timeNano: Math.floor(atMs) * 1e6 })}\n`;
}

export function streamEvents(
  { chronicle, clock, stopping, traefik }: Source,
  question: Question,
  query: URLSearchParams,
  response: ServerResponse,
): void {
  const filters = new Filters(query);
  const [sinceMs, untilMs] = [readTime(query, 'since'), readTime(query, 'until')];
  const [fromMs, toMs] = [sinceMs ?? -Infinity, untilMs ?? Infinity];
  if (fromMs > toMs) {
    const [since, until] = [query.get('since'), query.get('until')];
    throw new DockerError(400, `\`since\` time (${since}) cannot be after \`until\` time (${until})`);
  }
  if (chronicle.listeners.size >= SWARM_LIMITS.eventStreams)
    throw new DockerError(503, `${SWARM_LIMITS.eventStreams} streams of events are open, which is the most; close one`);

  const send = (event: SwarmEvent): void => {
    if (event.atMs < fromMs || event.atMs > toMs || !passes(filters, event)) return;
    if (response.writableLength > SWARM_LIMITS.unreadBytes) response.destroy();
    else response.write(lineOf(event));
  };
  response.writeHead(200, { 'Content-Type': 'application/json' }).flushHeaders();
  if (sinceMs !== undefined || untilMs !== undefined) chronicle.past().forEach(send);
  const leftMs = toMs - clock.nowMs();
  // A connection that has closed already would never say so again.
  if (leftMs <= 0 || stopping.aborted || response.req.socket.destroyed || response.req.method === 'HEAD')
    return void response.end();

  const end = (): void => {
    stopListening();
    follower?.stop();
    cancelEnd?.();
    stopping.removeEventListener('abort', end);
    response.req.socket.off('close', end);
    response.end();
  };
  const stopListening = chronicle.listen(send);
  const follower = filters.is('type', 'container') ? traefik.follow(question) : undefined;
  if (follower) for (const event of chronicle.past()) if (event.atMs >= follower.listedAtMs) send(event);
  const cancelEnd = untilMs === undefined ? undefined : clock.after(Math.min(leftMs, LONGEST_WAIT_MS), end);
  stopping.addEventListener('abort', end);
  response.req.socket.once('close', end);
}
