import type { ServerResponse } from 'node:http';
import type { Api, ApiParts } from '../api/context.ts';
import { EventLog } from './event-log.ts';
import { CLIENT_HEADER, HOSTNAME_HEADER, RELAY_PATH, sendError, URL_HEADER } from './http.ts';
import { TraefikClients } from './traefik.ts';
import { TraefikPolls } from './traefik-polls.ts';

/** What the Swarm API answers from during one term. */
export interface Source extends Pick<ApiParts, 'loop' | 'clock' | 'log' | 'stopping'> {
  peers: Pick<ApiParts['peers'], 'list'>;
  eventLog: EventLog;
  traefik: TraefikClients;
  traefikPolls: TraefikPolls;
}

export interface SwarmRequest {
  url: string;
  /** The hostname of the machine whose socket got the request. */
  hostname: string;
  /** The request's `User-Agent`. */
  client: string;
}

export function swarmSource({ state, loop, dispatcher, clock, log, stopping, peers }: ApiParts): Source {
  const eventLog = new EventLog(state, clock);
  loop.listen((changes) => eventLog.note(changes));
  const traefik = new TraefikClients(state, clock);
  dispatcher.delayStops({
    tasksOf: (changes) => traefik.stillRouted(changes),
    wait: (_tasks, done) => traefik.afterReload(done),
  });
  const traefikPolls = new TraefikPolls(state, clock);
  dispatcher.delayStops(
    {
      tasksOf: (changes) => traefikPolls.stillRouted(changes),
      wait: (tasks, done) => traefikPolls.afterPoll(tasks, done),
    },
    traefikPolls.inherited(),
  );
  return { loop, clock, log, stopping, peers, eventLog, traefik, traefikPolls };
}

/** Answers one request. The routes are imported here, so that a manager whose socket is never used never loads them. */
export async function answerFrom(source: Source, request: SwarmRequest, response: ServerResponse): Promise<void> {
  try {
    await (await import('./routes.ts')).answer(source, request, response);
  } catch (error) {
    if (!response.destroyed) source.log.error({ err: error }, 'a request of the Swarm API failed');
    sendError(response, 500, "the request failed; the manager's log says why");
  }
}

/**
 * The route for standbys. It needs an admin token, because the answers have containers' labels, which a read token may
 * not see.
 */
export function relayRoute(api: Api, source: Source): void {
  api.get(RELAY_PATH, { schema: { hide: true } }, ({ headers, raw }, reply) => {
    // Docker's stream of events has no keep-alive message, so the connection must not time out.
    raw.socket.setTimeout(0);
    return answerFrom(
      source,
      {
        url: String(headers[URL_HEADER]),
        hostname: String(headers[HOSTNAME_HEADER]),
        client: String(headers[CLIENT_HEADER]),
      },
      reply.hijack().raw,
    );
  });
}
