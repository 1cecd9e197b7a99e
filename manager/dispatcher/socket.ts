import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { type WebSocket, WebSocketServer } from 'ws';
import { sha256 } from '../../shared/canonical.ts';
import { messageOf } from '../../shared/errors.ts';
import type { Log } from '../../shared/log.ts';
import {
  AGENT_PATH,
  MAX_AGENT_MESSAGE_BYTES,
  MAX_MANAGER_MESSAGE_BYTES,
  readAgentMessage,
} from '../../shared/protocol.ts';
import { bearerOf } from '../api/auth.ts';
import type { Node } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { type Dispatcher, REMOVED } from './dispatcher.ts';
import type { Peer } from './session.ts';

/** Time for a last message to get out, before a connection that may be dead is cut. */
const CLOSE_TIMEOUT_MS = 2000;

function peerOf(socket: WebSocket): Peer {
  return {
    send(message) {
      // An agent that doesn't read must not make the manager grow.
      if (socket.bufferedAmount > MAX_MANAGER_MESSAGE_BYTES) socket.terminate();
      else socket.send(JSON.stringify(message));
    },
    close() {
      socket.close();
      setTimeout(() => socket.terminate(), CLOSE_TIMEOUT_MS).unref();
    },
  };
}

function serve(socket: WebSocket, node: Node, dispatcher: Dispatcher, log: Log): void {
  const receiver = dispatcher.accept(node.id, peerOf(socket));
  const cut = (error: unknown): void => {
    log.warn({ node: node.name, cause: messageOf(error) }, 'dropped the connection of an agent');
    receiver.closed();
    socket.terminate();
  };
  socket.on('message', (data) => {
    if (socket.readyState !== socket.OPEN) return;
    try {
      const message = readAgentMessage(data.toString());
      if (message) receiver.receive(message);
    } catch (error) {
      cut(error);
    }
  });
  socket.on('error', cut);
  socket.on('close', receiver.closed);
}

/** Answers the HTTP server's upgrade requests. Only a node's own secret opens a connection. */
export function agentUpgrades(
  state: State,
  dispatcher: Dispatcher,
  log: Log,
): (request: IncomingMessage, stream: Duplex, head: Buffer) => void {
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_AGENT_MESSAGE_BYTES });
  return (request, stream, head) => {
    stream.on('error', () => stream.destroy());
    const secretHash = sha256(bearerOf(request.headers) ?? '');
    const node = state.nodesBySecretHash.get(secretHash);
    if (request.url?.split('?')[0] !== AGENT_PATH || !(node || state.removedNodes.get(secretHash))) {
      stream.end('HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 0\r\n\r\n', () => stream.destroy());
      return;
    }
    server.handleUpgrade(request, stream, head, (socket) => {
      if (node) return serve(socket, node, dispatcher, log);
      const peer = peerOf(socket.on('error', () => socket.terminate()));
      peer.send(REMOVED);
      peer.close();
    });
  };
}
