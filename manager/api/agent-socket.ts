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
import type { ApiParts } from './context.ts';
import { checkJsonShape } from './guard/json.ts';
import { LIMITS } from './guard/limits.ts';
import type { Upgrade } from './upgrade.ts';

/** After this much, an agent is not read until what it has said is saved. */
const UNSAVED_BYTES = 1024 * 1024;
const HEARTBEAT = Buffer.from(JSON.stringify({ type: 'heartbeat' }));

function hidePasswords(state: State, message: AgentMessage): void {
  for (const report of message.type === 'reports' ? message.reports : []) {
    const container = state.tasks.get(report.id)?.spec.container;
    if (report.reason && container) report.reason = withoutPasswords(report.reason, container);
  }
}

/** What a connection has brought and has yet to be looked at, its end included. */
type Inbox = (() => void)[];

/** Thousands of agents may report at once, so they are heard in turn. Only heartbeats overtake. */
function serve(socket: WebSocket, peer: Peer, node: Node, roundRobin: RoundRobin<Inbox>, parts: ApiParts): void {
  const { state, loop, dispatcher, log, stopping } = parts;
  const receiver = dispatcher.accept(node.id, peer);
  const inbox: Inbox = [];
  let [unsavedBytes, hasBegun, isCut] = [0, false, false];
  const cut = (error: unknown): void => {
    log.warn({ node: node.name, cause: messageOf(error) }, 'dropped the connection of an agent');
    isCut = true;
    receiver.closed();
    socket.terminate();
  };
  const take = (bytes: Buffer): void => {
    if (isCut || stopping.aborted) return;
    try {
      checkJsonShape(bytes, 'a message');
      const message = readAgentMessage(bytes.toString());
      if (!message) return;
      hidePasswords(state, message);
      receiver.receive(message);
      hasBegun = true;
    } catch (error) {
      cut(error);
    }
  };
  const inTurn = (step: () => void): void => {
    inbox.push(step);
    roundRobin.add(inbox);
  };
  socket.on('message', (bytes: Buffer) => {
    if (socket.readyState !== socket.OPEN) return;
    if (hasBegun && bytes.equals(HEARTBEAT)) receiver.receive({ type: 'heartbeat' });
    else inTurn(() => take(bytes));
    unsavedBytes += bytes.length;
    if (unsavedBytes < UNSAVED_BYTES) return;
    unsavedBytes = 0;
    socket.pause();
    const resume = (): void => socket.resume();
    inTurn(() => void loop.submit(() => undefined).then(resume, resume));
  });
  socket.on('error', cut);
  socket.on('close', () => inTurn(receiver.closed));
}

/** Only a node's own secret opens a connection. That of a removed node opens one that says so. */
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
    guard.linger(request.socket);
    server.handleUpgrade(request, stream, head, (socket) => {
      const peer = sendQueue.peerOf(socket);
      if (node) return serve(socket, peer, node, roundRobin, parts);
      socket.on('error', () => socket.terminate());
      peer.send(REMOVED);
      peer.close();
    });
  };
}
