import { once } from 'node:events';
import { Agent, type IncomingMessage, request, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { ROLE_HEADER } from '../../shared/api/headers.ts';
import type { Credential } from '../../shared/api/token.ts';
import { dialManager } from '../../shared/client/dial.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { CLIENT_HEADER, HOSTNAME_HEADER, RELAY_PATH, URL_HEADER } from './http.ts';
import type { SwarmRequest } from './source.ts';

const DIAL_TIMEOUT_MS = 3000;
const ANSWER_TIMEOUT_MS = 10_000;
/** Shorter than the time for which the leader keeps an idle connection. */
const IDLE_MS = 30_000;
/**
 * TCP keep-alive is needed because a stream of events may be silent for days, and a leader that loses power closes
 * nothing.
 */
const PROBE_AFTER_MS = 15_000;
const PASSED_HEADERS = ['api-version', 'content-type', 'docker-experimental', 'ostype', 'server', 'swarm'];

/** A pool of connections to one manager, each checked against the pinned CA. */
class PinnedAgent extends Agent {
  private readonly target: Pick<Credential, 'managers' | 'caHash'>;

  constructor(address: string, caHash: string) {
    super({ keepAlive: true, maxFreeSockets: 4, timeout: IDLE_MS });
    this.target = { managers: [address], caHash };
  }

  override createConnection(_: unknown, done: (error: Error | null, socket: Duplex) => void): undefined {
    dialManager({ ...this.target, timeoutMs: DIAL_TIMEOUT_MS }).then(
      ({ socket }) => done(null, socket.setKeepAlive(true, PROBE_AFTER_MS)),
      done as (error: Error) => void,
    );
  }
}

/** Forwards the requests on a standby's socket to the leader. */
export class Relay {
  private readonly agents = new Map<string, PinnedAgent>();
  /**
   * The address that answered last, which is tried first. Each unreachable address before it would delay every request.
   */
  private lastGood: string | undefined;

  /** Tries each manager until one leads. The list has the leader first, but the leader may have just changed. */
  async forward(credential: Credential, swarmRequest: SwarmRequest, response: ServerResponse): Promise<void> {
    const causes: string[] = [];
    const { managers } = credential;
    for (const address of new Set([...managers.filter((each) => each === this.lastGood), ...managers])) {
      const answer = await this.ask(address, credential, swarmRequest).catch((error: unknown) => {
        causes.push(messageOf(error));
      });
      this.lastGood = undefined;
      if (!answer) continue;
      if (answer.headers[ROLE_HEADER] === undefined || answer.statusCode !== 503) {
        // A manager that is cut off from its store answers from stale state, so it isn't preferred next time.
        this.lastGood = answer.headers[ROLE_HEADER] === undefined ? address : undefined;
        const passed = Object.entries(answer.headers).filter(([name]) => PASSED_HEADERS.includes(name));
        response.writeHead(answer.statusCode ?? 502, Object.fromEntries(passed)).flushHeaders();
        return pipeline(answer, response);
      }
      causes.push(`${address} does not lead`);
      answer.resume();
    }
    throw new Error(`this manager is a standby, and has found no leader to ask: ${causes.join('; ')}`);
  }

  close(): void {
    for (const agent of this.agents.values()) agent.destroy();
  }

  private async ask(
    address: string,
    { caHash, secret }: Credential,
    { url, hostname, client }: SwarmRequest,
  ): Promise<IncomingMessage> {
    const agent = this.agents.get(address) ?? new PinnedAgent(address, caHash);
    this.agents.set(address, agent);
    const headers = {
      authorization: `Bearer ${secret}`,
      [HOSTNAME_HEADER]: hostname,
      [URL_HEADER]: url,
      [CLIENT_HEADER]: client,
    };
    const sent = request({ agent, headers, path: RELAY_PATH }).end();
    const deadline = setTimeout(() => sent.destroy(new Error(`${address} gave no answer`)), ANSWER_TIMEOUT_MS);
    // An error after the response has begun is reported on the response too.
    sent.on('error', () => undefined);
    const [answer] = await once(sent, 'response').finally(() => clearTimeout(deadline));
    return answer;
  }
}
