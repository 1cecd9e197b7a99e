import type { ServerResponse } from 'node:http';
import { imageNamesOf } from './container-status.ts';
import { type SwarmEvent, scopeOf } from './event-log.ts';
import { Filters } from './filters.ts';
import { DockerError, SWARM_LIMITS } from './http.ts';
import type { Source, SwarmRequest } from './source.ts';

/** Docker matches each of these filters against an event's id and name, whatever the event's type. */
const ACTOR_KEYS = ['config', 'container', 'daemon', 'network', 'node', 'plugin', 'secret', 'service', 'volume'];
/**
 * The longest delay that a timer takes. A stream with a later `until` ends early, as it does when the manager stops.
 */
const LONGEST_WAIT_MS = 2 ** 31 - 1;

function readTime(query: URLSearchParams, name: string): number | undefined {
  const text = query.get(name);
  if (!text) return undefined;
  if (!/^-?\d{1,12}(\.\d+)?$/.test(text))
    throw new DockerError(400, `invalid value for ${name}: write seconds since 1970`);
  return Number(text) * 1000;
}

function passes(filters: Filters, event: SwarmEvent): boolean {
  const { type, action, id } = event;
  const attributes = event.attributes();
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
  const { type, action, id, atMs } = event;
  const attributes = event.attributes();
  // Docker sends these three fields up to API 1.51, and older clients read them.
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
  { eventLog, clock, stopping, traefik }: Source,
  request: SwarmRequest,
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
  if (eventLog.listeners.size >= SWARM_LIMITS.eventStreams)
    throw new DockerError(503, `${SWARM_LIMITS.eventStreams} streams of events are open, which is the most; close one`);

  const send = (event: SwarmEvent): void => {
    if (event.atMs < fromMs || event.atMs > toMs || !passes(filters, event)) return;
    if (response.writableLength > SWARM_LIMITS.unreadBytes) response.destroy();
    else response.write(lineOf(event));
  };
  response.writeHead(200, { 'Content-Type': 'application/json' }).flushHeaders();
  if (sinceMs !== undefined || untilMs !== undefined) eventLog.past().forEach(send);
  const leftMs = toMs - clock.nowMs();
  // A connection that is already closed would never emit `close`, so it must not wait for that.
  if (leftMs <= 0 || stopping.aborted || response.req.socket.destroyed || response.req.method === 'HEAD')
    return void response.end();

  const end = (): void => {
    stopListening();
    traefikStream?.stop();
    cancelEnd?.();
    stopping.removeEventListener('abort', end);
    response.req.socket.off('close', end);
    response.end();
  };
  const stopListening = eventLog.listen(send);
  const traefikStream = filters.is('type', 'container') ? traefik.follow(request) : undefined;
  if (traefikStream) for (const event of eventLog.past()) if (event.atMs >= traefikStream.listedAtMs) send(event);
  const cancelEnd = untilMs === undefined ? undefined : clock.after(Math.min(leftMs, LONGEST_WAIT_MS), end);
  stopping.addEventListener('abort', end);
  response.req.socket.once('close', end);
}
