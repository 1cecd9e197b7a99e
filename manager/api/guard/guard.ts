import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Cancel } from '../../../shared/util/clock.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import type { TlsListener } from '../../cluster/listener.ts';
import { hasExpired } from '../../core/commands/tokens.ts';
import { endsCredential } from '../../core/state/credentials.ts';
import type { Node, Token } from '../../core/state/records.ts';
import { type Access, authorize, authorizeNode, bearerOf } from '../auth.ts';
import type { ApiParts } from '../context.ts';
import { FailedLogins } from './failed-logins.ts';
import { LIMITS } from './limits.ts';
import { Quota } from './quota.ts';

const TOKEN_CHECK_MS = 1000;
/** A WebSocket is told why it ends, and from then on is not listened to. */
const LAST_WORDS_MS = 2000;

type Parts = Pick<ApiParts, 'state' | 'loop' | 'peers' | 'clock' | 'log'> & { front: Pick<TlsListener, 'vouch'> };

export type Holder = Pick<Token, 'id'> & { kind: Token['kind'] | 'node' };

/** Knows whose each connection is: it holds a credential to its share, and ends its connections when it lapses. */
export class Guard {
  readonly failedLogins: FailedLogins;
  private readonly parts: Parts;
  private readonly sockets = { token: new Map<string, Set<Socket>>(), node: new Map<string, Set<Socket>>() };
  /** A proxy may carry the requests of several credentials on one connection. */
  private readonly holders = new Map<Socket, Set<Cancel>>();
  private readonly lingering = new WeakSet<Socket>();
  private readonly streams = new Quota();
  private readonly stopListening: Cancel;
  private cancelCheck: Cancel | undefined;

  constructor(parts: Parts) {
    this.parts = parts;
    this.failedLogins = new FailedLogins(parts.clock, parts.log);
    this.stopListening = parts.loop.listen((changes) => {
      for (const change of changes)
        if ((change.kind === 'token' || change.kind === 'node') && endsCredential(change))
          this.cut(change.kind, change.key);
    });
  }

  /** Throws if the request's token doesn't hold, or no longer does. */
  tokenOf({ headers }: IncomingMessage, access: Access): Token {
    const { state, peers, clock } = this.parts;
    return authorize(state, peers.localTokens, bearerOf(headers), access, clock.nowMs());
  }

  admitToken(request: IncomingMessage, access: Access): Token {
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

  /** If its credential lapses, this connection gets a moment in which to say so. Gives what ends the favour. */
  linger(socket: Socket): Cancel {
    this.lingering.add(socket);
    return () => this.lingering.delete(socket);
  }

  /** Counts one of a credential's long requests, until what it gives is called. */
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

  private admit(socket: Socket, { id, kind }: Holder): void {
    const byId = this.sockets[kind === 'node' ? 'node' : 'token'];
    const own = byId.get(id) ?? new Set();
    if (own.has(socket)) return;
    if (socket.destroyed) throw new Refusal('unavailable', 'the connection has closed');
    // All of a new cluster may join at once, with one token.
    if (kind !== 'agent' && own.size >= LIMITS.connectionsPerCredential)
      throw new Refusal('unavailable', `this credential has ${own.size} connections open, which is the most`);
    // An admin has to get in, to revoke whatever has filled the manager.
    if (kind !== 'admin' && this.holders.size >= LIMITS.connections)
      throw new Refusal('unavailable', `the manager has ${LIMITS.connections} connections open, which is the most`);
    byId.set(id, own.add(socket));
    this.leavingsOf(socket).add(() => {
      if (own.delete(socket) && own.size === 0) byId.delete(id);
    });
  }

  private leavingsOf(socket: Socket): Set<Cancel> {
    const known = this.holders.get(socket);
    if (known) return known;
    const leavings = new Set<Cancel>();
    this.holders.set(socket, leavings);
    this.parts.front.vouch(socket);
    socket.once('close', () => {
      this.holders.delete(socket);
      for (const leave of leavings) leave();
    });
    return leavings;
  }

  /** No commit tells that a token has expired, or that the manager of a local one has stopped. */
  private checkTokensSoon(): void {
    const { state, peers, clock, loop } = this.parts;
    this.cancelCheck ??= clock.after(TOKEN_CHECK_MS, () => {
      this.cancelCheck = undefined;
      if (this.sockets.token.size > 0) this.checkTokensSoon();
      void loop.read((_, nowMs) => {
        for (const id of this.sockets.token.keys()) {
          const token = peers.localTokens.get(id) ?? state.tokens.get(id);
          if (!token || hasExpired(token, nowMs)) this.cut('token', id);
        }
      });
    });
  }

  private cut(kind: 'token' | 'node', id: string): void {
    for (const socket of this.sockets[kind].get(id) ?? []) {
      if (this.lingering.has(socket)) setTimeout(() => socket.destroy(), LAST_WORDS_MS).unref();
      else socket.destroy();
    }
  }
}
