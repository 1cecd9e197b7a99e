import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { hostname } from 'node:os';
import type { Credential } from '../../shared/api/token.ts';
import { SWARM_SOCKET } from '../../shared/model/swarm-socket.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { hasCode } from '../../shared/util/fs.ts';
import type { Log } from '../../shared/util/log.ts';
import { SWARM_LIMITS, sendError } from './http.ts';
import { listenAt } from './listen.ts';
import type { Relay } from './relay.ts';
import { answerFrom, type Source } from './source.ts';

const READ_ONLY = `this is Berth's read-only copy of Docker's API; make changes with the berth command, such as "berth deploy", "berth scale" or "berth node drain"`;

/** The socket of the Swarm-compatible API. It stays open whether this manager leads or is a standby. */
export class SwarmSocket {
  /** What a standby needs to relay requests to the leader. */
  credential: Credential | undefined;
  private readonly log: Log;
  private source: Source | undefined;
  private relay: Promise<Relay> | undefined;
  private stopListening: (() => Promise<void>) | undefined;

  constructor(log: Log) {
    this.log = log;
  }

  /** Fails only if the user chose the path. The default path works only for root, and for one manager on a machine. */
  async open(path: string): Promise<void> {
    const maxHeaderSize = SWARM_LIMITS.requestBytes;
    // Idle connections never time out, because a polling client would now and then send into one that had just closed.
    const server = createServer({ maxHeaderSize, keepAliveTimeout: 0 }, (request, response) => {
      this.answer(request, response).catch((error: unknown) => sendError(response, 503, messageOf(error)));
    });
    server.maxConnections = SWARM_LIMITS.connections;
    try {
      this.stopListening = await listenAt(server, path);
    } catch (error) {
      const message = `can't serve the Swarm API at ${path}: ${messageOf(error)}; give --swarm-api another path, or off`;
      if (path !== SWARM_SOCKET) throw new Error(message);
      this.log[hasCode(error, 'EACCES', 'EROFS', 'ENOENT') ? 'info' : 'warn']({}, message);
    }
  }

  /** Answers from this term's state, until the returned function is called. */
  serve(source: Source): Cancel {
    this.source = source;
    return () => {
      if (this.source === source) this.source = undefined;
    };
  }

  async close(): Promise<void> {
    await this.stopListening?.();
    (await this.relay)?.close();
  }

  private async answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method, url = '/' } = request;
    if (method !== 'GET' && method !== 'HEAD')
      return sendError(response.setHeader('Allow', 'GET, HEAD'), 405, READ_ONLY);
    const swarmRequest = { url, hostname: hostname(), client: request.headers['user-agent']?.slice(0, 64) ?? '' };
    if (this.source) return answerFrom(this.source, swarmRequest, response);
    if (!this.credential?.managers.length) throw new Error('the manager does not lead yet; try again');
    this.relay ??= import('./relay.ts').then(({ Relay }) => new Relay());
    return (await this.relay).forward(this.credential, swarmRequest, response);
  }
}
