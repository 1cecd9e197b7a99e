// The WebSocket that each agent keeps open. This file authenticates it and bounds what it costs; the dispatcher does
// the rest.
import { type WebSocket, WebSocketServer } from 'ws';
import { type AgentMessage, MAX_AGENT_MESSAGE_BYTES, readAgentMessage } from '../../shared/protocol/messages.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Node } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { REMOVED } from '../dispatcher/dispatcher.ts';
import { withoutPasswords } from '../dispatcher/passwords.ts';
import { RoundRobin } from '../dispatcher/round-robin.ts';
import { SendQueue } from '../dispatcher/send-queue.ts';
import type { Peer } from '../dispatcher/session.ts';
import { bearerOf } from './auth.ts';
import type { ApiParts, Upgrade } from './context.ts';
import { checkJsonShape } from './guard/json.ts';
import { LIMITS } from './guard/limits.ts';

/**
 * After this many bytes, an agent's socket is not read until what it has sent is saved. That bounds the memory it can
 * take.
 */
const MAX_UNSAVED_BYTES = 1024 * 1024;
const HEARTBEAT = Buffer.from(JSON.stringify({ type: 'heartbeat' }));

/** Docker's errors can quote mount options, and a task's reason is shown to read tokens. */
function hidePasswords(state: State, message: AgentMessage): void {
  for (const report of message.type === 'reports' ? message.reports : []) {
    const container = state.tasks.get(report.id)?.spec.container;
    if (report.reason && container) report.reason = withoutPasswords(report.reason, container);
  }
}

/** A connection's events that have yet to be handled, in order: its messages, and lastly its closing. */
type Inbox = (() => void)[];

/**
 * Thousands of agents may report at once, so their messages are handled round robin. Only heartbeats skip the queue, so
 * that a busy manager doesn't take a node for down.
 */
function serve(socket: WebSocket, peer: Peer, node: Node, roundRobin: RoundRobin<Inbox>, parts: ApiParts): void {
  const { state, loop, dispatcher, log, stopping } = parts;
  const receiver = dispatcher.accept(node.id, peer);
  const inbox: Inbox = [];
  let [unsavedBytes, hasSaidHello, isDropped] = [0, false, false];
  const drop = (error: unknown): void => {
    log.warn({ node: node.name, cause: messageOf(error) }, 'dropped the connection of an agent');
    isDropped = true;
    receiver.closed();
    socket.terminate();
  };
  const handle = (bytes: Buffer): void => {
    if (isDropped || stopping.aborted) return;
    try {
      checkJsonShape(bytes, 'a message');
      const message = readAgentMessage(bytes.toString());
      if (!message) return;
      hidePasswords(state, message);
      receiver.receive(message);
      hasSaidHello = true;
    } catch (error) {
      drop(error);
    }
  };
  const enqueue = (step: () => void): void => {
    inbox.push(step);
    roundRobin.add(inbox);
  };
  socket.on('message', (bytes: Buffer) => {
    if (socket.readyState !== socket.OPEN) return;
    if (hasSaidHello && bytes.equals(HEARTBEAT)) receiver.receive({ type: 'heartbeat' });
    else enqueue(() => handle(bytes));
    unsavedBytes += bytes.length;
    if (unsavedBytes < MAX_UNSAVED_BYTES) return;
    unsavedBytes = 0;
    socket.pause();
    const resume = (): void => socket.resume();
    enqueue(() => void loop.submit(() => undefined).then(resume, resume));
  });
  socket.on('error', drop);
  socket.on('close', () => enqueue(receiver.closed));
}

/**
 * Only a node's own secret opens a connection. A removed node's secret opens one that only says that it was removed.
 */
export function agentUpgrade(parts: ApiParts): Upgrade {
  const { state, guard } = parts;
  const sendQueue = new SendQueue();
  const roundRobin = new RoundRobin<Inbox>((inbox) => {
    inbox.shift()?.();
    if (inbox.length > 0) roundRobin.add(inbox);
  });
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_AGENT_MESSAGE_BYTES });
  return (request, stream, head) => {
    const secretHash = sha256(bearerOf(request.headers) ?? '');
    const node = state.removedNodes.get(secretHash) ? undefined : guard.admitNode(request);
    stream.once('close', guard.openStream(secretHash, 'sockets', LIMITS.agentSockets));
    guard.allowFinalMessage(request.socket);
    server.handleUpgrade(request, stream, head, (socket) => {
      const peer = sendQueue.peerOf(socket);
      if (node) return serve(socket, peer, node, roundRobin, parts);
      socket.on('error', () => socket.terminate());
      peer.send(REMOVED);
      peer.close();
    });
  };
}
