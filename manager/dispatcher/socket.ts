import { type WebSocket, WebSocketServer } from 'ws';
import { sha256 } from '../../shared/canonical.ts';
import { messageOf } from '../../shared/errors.ts';
import { type AgentMessage, MAX_AGENT_MESSAGE_BYTES, readAgentMessage } from '../../shared/protocol.ts';
import { bearerOf } from '../api/auth.ts';
import type { ApiParts } from '../api/context.ts';
import { checkJsonShape } from '../api/guard/json.ts';
import { LIMITS } from '../api/guard/limits.ts';
import type { Upgrade } from '../api/upgrade.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Courier } from './courier.ts';
import { REMOVED } from './dispatcher.ts';
import { withoutPasswords } from './passwords.ts';
import type { Peer } from './session.ts';

/** After this much, an agent is not read until what it has said is saved. */
const UNSAVED_BYTES = 1024 * 1024;

function hidePasswords(state: State, message: AgentMessage): void {
  for (const report of message.type === 'reports' ? message.reports : []) {
    const container = state.tasks.get(report.id)?.spec.container;
    if (report.reason && container) report.reason = withoutPasswords(report.reason, container);
  }
}

function serve(socket: WebSocket, peer: Peer, node: Node, { state, loop, dispatcher, log }: ApiParts): void {
  let unsavedBytes = 0;
  const receiver = dispatcher.accept(node.id, peer);
  const cut = (error: unknown): void => {
    log.warn({ node: node.name, cause: messageOf(error) }, 'dropped the connection of an agent');
    receiver.closed();
    socket.terminate();
  };
  socket.on('message', (bytes: Buffer) => {
    if (socket.readyState !== socket.OPEN) return;
    try {
      checkJsonShape(bytes, 'a message');
      const message = readAgentMessage(bytes.toString());
      if (!message) return;
      hidePasswords(state, message);
      receiver.receive(message);
    } catch (error) {
      return cut(error);
    }
    unsavedBytes += bytes.length;
    if (unsavedBytes < UNSAVED_BYTES) return;
    unsavedBytes = 0;
    socket.pause();
    const resume = (): void => socket.resume();
    loop.submit(() => undefined).then(resume, resume);
  });
  socket.on('error', cut);
  socket.on('close', receiver.closed);
}

/** Only a node's own secret opens a connection. That of a removed node opens one that says so. */
export function agentUpgrade(parts: ApiParts): Upgrade {
  const { state, guard } = parts;
  const courier = new Courier();
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_AGENT_MESSAGE_BYTES });
  return (request, stream, head) => {
    const secretHash = sha256(bearerOf(request.headers) ?? '');
    const node = state.removedNodes.get(secretHash) ? undefined : guard.admitNode(request);
    stream.once('close', guard.openStream(secretHash, 'sockets', LIMITS.agentSockets));
    guard.linger(request.socket);
    server.handleUpgrade(request, stream, head, (socket) => {
      const peer = courier.peerOf(socket);
      if (node) return serve(socket, peer, node, parts);
      socket.on('error', () => socket.terminate());
      peer.send(REMOVED);
      peer.close();
    });
  };
}
