// The Fastify hooks that every request passes through.

import type { Server } from 'node:https';
import type { Socket } from 'node:net';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import type { Access } from '../../../shared/api/routes.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { type InputError, Refusal } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { noticeOf } from '../../core/commands/restore/hold.ts';
import type { Node, Token } from '../../core/state/records.ts';
import type { WorkerContext } from '../../workers/run.ts';
import type { Caller, Guard } from './guard.ts';
import { checkJsonShape } from './json.ts';
import type { RouteLimits } from './limits.ts';
import { LIMITS, Quota } from './limits.ts';

declare module 'fastify' {
  interface FastifyContextConfig extends Omit<RouteLimits, 'bodyLimit'> {
    /** A route that doesn't say is for admins. */
    access?: Access;
    whileRestoring?: boolean;
  }
  interface FastifyRequest {
    token: Token;
    /** In place of a token, on a route for nodes. */
    node: Node;
  }
}

type Parts = Pick<WorkerContext, 'state' | 'clock'> & { guard: Guard };

const BYTES = 'application/octet-stream';

/** For each connection's open requests: the functions that give back the quota that each request holds. */
const OPEN = new WeakMap<Socket, Map<FastifyReply, Cancel[]>>();

function openOn(socket: Socket): Map<FastifyReply, Cancel[]> {
  const known = OPEN.get(socket);
  if (known) return known;
  const open = new Map<FastifyReply, Cancel[]>();
  OPEN.set(socket, open);
  // A pipelined answer that waits behind another gets no `close` event of its own.
  socket.once('close', () => {
    for (const reply of open.keys()) finish(open, reply);
  });
  return open;
}

function finish(open: Map<FastifyReply, Cancel[]>, reply: FastifyReply): void {
  for (const release of open.get(reply) ?? []) release();
  open.delete(reply);
}

/** Calls `release` when the request has been answered, or at once if it is over already. */
function untilAnswered(reply: FastifyReply, release: Cancel): void {
  if (!OPEN.get(reply.request.raw.socket)?.get(reply)?.push(release)) release();
}

function callerOf({ token, node }: FastifyRequest): Caller | undefined {
  return node ? { id: node.id, kind: 'node' } : token;
}

/** Checks each request's credential before its body is read, and applies the limits. */
export function guardRequests(api: FastifyInstance<Server>, { guard, state, clock }: Parts): void {
  const [bodies, answers] = [new Quota(), new Quota()];

  function authenticate(request: FastifyRequest, reply: FastifyReply, access: Exclude<Access, 'anyone'>): Caller {
    try {
      if (access === 'node') request.node = guard.admitNode(request.raw);
      else request.token = guard.admitToken(request.raw, access);
    } catch (error) {
      const isWrong = error instanceof Refusal && error.code === 'unauthorized';
      if (isWrong && guard.failedLogins.note(request.ip)) reply.header('connection', 'close');
      throw error;
    }
    return callerOf(request) as Caller;
  }

  /** Gives a JSON body a deadline, and counts a large one against its kind of credential. */
  function expectBody({ headers, raw, routeOptions }: FastifyRequest, reply: FastifyReply, { kind }: Caller): void {
    const { bodyLimit } = routeOptions;
    const bytes = headers['transfer-encoding'] ? bodyLimit : Number(headers['content-length'] ?? 0);
    if (bytes === 0 || bytes > bodyLimit) return;
    untilAnswered(
      reply,
      clock.after(LIMITS.bodyMs, () => raw.complete || raw.socket.destroy()),
    );
    if (bytes <= LIMITS.smallBytes) return;
    if (bodies.of(kind) + bytes > LIMITS.bodiesBytes) {
      const most = formatBytes(LIMITS.bodiesBytes);
      throw new Refusal('unavailable', `the manager takes ${most} of large requests at once; try again`);
    }
    untilAnswered(reply, bodies.add(kind, bytes));
  }

  api.decorateRequest('token');
  api.decorateRequest('node');
  api.addHook('onRequest', async (request, reply) => {
    const { socket } = request.raw;
    const { config } = request.routeOptions;
    const open = openOn(socket);
    if (open.size >= LIMITS.pipelined) socket.destroy();
    if (socket.destroyed) return reply.hijack();
    open.set(reply, []);
    reply.raw.once('close', () => finish(open, reply));

    const access = request.is404 ? 'read' : (config.access ?? 'admin');
    if (access === 'anyone') return;
    const caller = authenticate(request, reply, access);
    if (request.is404) throw new Refusal('not-found', `this manager (${VERSION}) has no such route`);
    if (state.cluster.restored && request.method !== 'GET' && !config.whileRestoring)
      throw new Refusal('conflict', noticeOf(state.cluster.restored));
    if (config.streams) untilAnswered(reply, guard.openStream(caller.id, config.streams.what, config.streams.limit));
    if (config.mayEndItsToken) untilAnswered(reply, guard.allowFinalMessage(socket));
    if (request.method !== 'GET' && !request.headers['content-type']?.startsWith(BYTES))
      expectBody(request, reply, caller);
  });

  // Only a GET's answer can be refused for its size. A change has been made by now, so its answer is always sent.
  api.addHook('onSend', async (request, reply, payload) => {
    const caller = callerOf(request);
    const bytes = typeof payload === 'string' || Buffer.isBuffer(payload) ? payload.length : 0;
    if (!caller || request.method !== 'GET' || bytes <= LIMITS.smallBytes) return payload;
    if (answers.of(caller.id) >= LIMITS.unreadAnswersBytes) {
      reply.removeHeader('content-type');
      const most = formatBytes(LIMITS.unreadAnswersBytes);
      throw new Refusal('unavailable', `this credential has more than ${most} of answers that it has yet to read`);
    }
    untilAnswered(reply, answers.add(caller.id, bytes));
    return payload;
  });

  const parseJson = api.getDefaultJsonParser('error', 'error');
  api.removeAllContentTypeParsers();
  api.addContentTypeParser('application/json', { parseAs: 'buffer' }, (request, bytes: Buffer, done) => {
    try {
      checkJsonShape(bytes, 'the body');
    } catch (error) {
      return done(error as InputError);
    }
    void parseJson(request, bytes.toString(), done);
  });
  // A route that takes bytes reads them from `request.raw`, at its own pace and under its own limit.
  api.addContentTypeParser(BYTES, (_request, _bytes, done) => done(null));
}
