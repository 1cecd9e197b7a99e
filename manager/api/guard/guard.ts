import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Cancel } from '../../../shared/util/clock.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { hasExpired } from '../../core/commands/tokens.ts';
import { endsCredential } from '../../core/state/queries.ts';
import type { Node, Token } from '../../core/state/records.ts';
import type { WorkerContext } from '../../workers/run.ts';
import { authorize, authorizeNode, bearerOf, type TokenAccess } from '../auth.ts';
import { FailedLogins } from './failed-logins.ts';
import { LIMITS, Quota } from './limits.ts';

const TOKEN_CHECK_MS = 1000;
/** How long a connection whose credential has ended stays open to tell its client why. It is no longer listened to. */
const FINAL_MESSAGE_MS = 2000;

interface Parts extends Pick<WorkerContext, 'state' | 'loop' | 'clock' | 'log'> {
  peers: { localTokens: ReadonlyMap<string, Token> };
  /** Told of a connection's first valid credential. */
  onAuthenticated(socket: Socket): void;
}

/** A credential: a token, or a node's own secret. */
export type Caller = Pick<Token, 'id'> & { kind: Token['kind'] | 'node' };

/**
 * Tracks which credential each connection belongs to. It limits each credential's connections and streams, and closes
 * them when the credential is revoked, expires or is removed with its node.
 */
export class Guard {
  readonly failedLogins: FailedLogins;
  private readonly parts: Parts;
  private readonly sockets = { token: new Map<string, Set<Socket>>(), node: new Map<string, Set<Socket>>() };
  /** What to do when each authenticated connection closes. A proxy may carry several credentials' requests on one. */
  private readonly cleanUps = new Map<Socket, Set<Cancel>>();
  private readonly owedFinalMessage = new WeakSet<Socket>();
  private readonly streams = new Quota();
  private readonly stopListening: Cancel;
  private cancelCheck: Cancel | undefined;

  constructor(parts: Parts) {
    this.parts = parts;
    this.failedLogins = new FailedLogins(parts.clock, parts.log);
    this.stopListening = parts.loop.listen((changes) => {
      for (const change of changes)
        if ((change.kind === 'token' || change.kind === 'node') && endsCredential(change))
          this.disconnect(change.kind, change.key);
    });
  }

  /** Throws if the request's token is not valid now. */
  tokenOf({ headers }: IncomingMessage, access: TokenAccess): Token {
    const { state, peers, clock } = this.parts;
    return authorize(state, peers.localTokens, bearerOf(headers), access, clock.nowMs());
  }

  /** Checks the request's token, and counts its connection as that token's. */
  admitToken(request: IncomingMessage, access: TokenAccess): Token {
    const token = this.tokenOf(request, access);
    this.admit(request.socket, token);
    this.checkTokensSoon();
    return token;
  }

  admitNode({ headers, socket }: IncomingMessage): Node {
    const node = authorizeNode(this.parts.state, bearerOf(headers));
    this.admit(socket, { id: node.id, kind: 'node' });
    return node;
  }

  /** Gives this connection a moment to answer if its credential ends. Returns a function that withdraws that. */
  allowFinalMessage(socket: Socket): Cancel {
    this.owedFinalMessage.add(socket);
    return () => this.owedFinalMessage.delete(socket);
  }

  /** Counts one of a credential's long-lived requests, until the returned function is called. */
  openStream(id: string, what: string, limit: number): Cancel {
    const key = `${id} ${what}`;
    if (this.streams.of(key) >= limit)
      throw new Refusal('unavailable', `this credential has ${limit} ${what} open, which is the most; close one`);
    return this.streams.add(key, 1);
  }

  stop(): void {
    this.stopListening();
    this.cancelCheck?.();
  }

  private admit(socket: Socket, { id, kind }: Caller): void {
    const byId = this.sockets[kind === 'node' ? 'node' : 'token'];
    const own = byId.get(id) ?? new Set();
    if (own.has(socket)) return;
    if (socket.destroyed) throw new Refusal('unavailable', 'the connection has closed');
    // All of a new cluster may join at once, with one token.
    if (kind !== 'agent' && own.size >= LIMITS.connectionsPerCredential)
      throw new Refusal('unavailable', `this credential has ${own.size} connections open, which is the most`);
    // An admin has to get in, to revoke whatever has filled the manager.
    if (kind !== 'admin' && this.cleanUps.size >= LIMITS.connections)
      throw new Refusal('unavailable', `the manager has ${LIMITS.connections} connections open, which is the most`);
    byId.set(id, own.add(socket));
    this.cleanUpsOf(socket).add(() => {
      if (own.delete(socket) && own.size === 0) byId.delete(id);
    });
  }

  private cleanUpsOf(socket: Socket): Set<Cancel> {
    const known = this.cleanUps.get(socket);
    if (known) return known;
    const cleanUps = new Set<Cancel>();
    this.cleanUps.set(socket, cleanUps);
    this.parts.onAuthenticated(socket);
    socket.once('close', () => {
      this.cleanUps.delete(socket);
      for (const cleanUp of cleanUps) cleanUp();
    });
    return cleanUps;
  }

  /** Polls, because no commit shows that a token has expired, or that a local token's manager has stopped. */
  private checkTokensSoon(): void {
    const { state, peers, clock, loop } = this.parts;
    this.cancelCheck ??= clock.after(TOKEN_CHECK_MS, () => {
      this.cancelCheck = undefined;
      if (this.sockets.token.size > 0) this.checkTokensSoon();
      void loop.read((_, nowMs) => {
        for (const id of this.sockets.token.keys()) {
          const token = peers.localTokens.get(id) ?? state.tokens.get(id);
          if (!token || hasExpired(token, nowMs)) this.disconnect('token', id);
        }
      });
    });
  }

  private disconnect(kind: 'token' | 'node', id: string): void {
    for (const socket of this.sockets[kind].get(id) ?? []) {
      if (this.owedFinalMessage.has(socket)) setTimeout(() => socket.destroy(), FINAL_MESSAGE_MS).unref();
      else socket.destroy();
    }
  }
}
