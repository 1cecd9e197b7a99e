import type { ServerResponse } from 'node:http';
import type { Api, ApiParts } from '../api/context.ts';
import { Chronicle } from './chronicle.ts';
import { CLIENT_HEADER, HOSTNAME_HEADER, RELAY_PATH, sendError, URL_HEADER } from './http.ts';
import { TraefikClients } from './traefik.ts';

/** What one term answers from. */
export interface Source extends Pick<ApiParts, 'loop' | 'clock' | 'log' | 'stopping'> {
  peers: Pick<ApiParts['peers'], 'list'>;
  chronicle: Chronicle;
  traefik: TraefikClients;
}

export interface Question {
  url: string;
  /** Of the machine whose socket was asked. */
  hostname: string;
  /** The request's `User-Agent`. */
  client: string;
}

export function swarmSource({ state, loop, dispatcher, clock, log, stopping, peers }: ApiParts): Source {
  const chronicle = new Chronicle(state, clock);
  loop.listen((changes) => chronicle.note(changes));
  const traefik = new TraefikClients(state, clock);
  dispatcher.delayStops({
    tasksOf: (changes) => traefik.stillRouted(changes),
    wait: (done) => traefik.afterReload(done),
  });
  return { loop, clock, log, stopping, peers, chronicle, traefik };
}

/** A manager that nobody asks never loads the answers. */
export async function answerFrom(source: Source, question: Question, response: ServerResponse): Promise<void> {
  try {
    await (await import('./routes.ts')).answer(source, question, response);
  } catch (error) {
    if (!response.destroyed) source.log.error({ err: error }, 'a request of the Swarm API failed');
    sendError(response, 500, "it failed, and the manager's log says why");
  }
}

/** For admins, as a standby's own token is: the answers have containers' labels, which a read token doesn't see. */
export function relayRoute(api: Api, source: Source): void {
  api.get(RELAY_PATH, { schema: { hide: true } }, ({ headers, raw }, reply) => {
    // Docker's stream of events has no way to say that it is alive.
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
