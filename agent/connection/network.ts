// The real network behind the agent's Dial and `postJoin`. The simulator supplies its own.
import { once } from 'node:events';
import type { TLSSocket } from 'node:tls';
import WebSocket from 'ws';
import type { Credential } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { dialManager, MANAGER_SERVER_NAME } from '../../shared/client/dial.ts';
import { decompress } from '../../shared/protocol/compression.ts';
import { AGENT_PATH, JOIN_PATH, type JoinRequest, MAX_MANAGER_MESSAGE_BYTES } from '../../shared/protocol/messages.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { DIAL_TIMEOUT_MS } from './reconnector.ts';
import { HandshakeRefused, type Wire } from './wire.ts';

const END_TIMEOUT_MS = 1000;

function transportOf(webSocket: WebSocket, socket: TLSSocket, address: string): Wire {
  // Paused until `listen`, so that no message is lost for lack of a listener.
  webSocket.pause();
  let lastSent = Promise.resolve();
  return {
    address,
    localAddress: (socket.localAddress ?? '').replace(/^::ffff:(?=\d+\.)/, ''),
    listen({ message, heard, closed }) {
      socket.on('data', heard);
      webSocket.on('message', (data: Buffer, isBinary) => {
        let text: string;
        try {
          text = isBinary ? decompress(data) : data.toString();
        } catch (error) {
          closed(`a compressed message can't be read: ${messageOf(error)}`);
          return webSocket.terminate();
        }
        message(text);
      });
      webSocket.on('error', (error) => closed(error.message));
      webSocket.on('close', () => closed('the connection was closed'));
      webSocket.resume();
    },
    send(text) {
      lastSent = new Promise((resolve) => webSocket.send(text, () => resolve()));
    },
    drained: () => lastSent,
    async end() {
      webSocket.close();
      await once(webSocket, 'close', { signal: AbortSignal.timeout(END_TIMEOUT_MS) }).catch(() =>
        webSocket.terminate(),
      );
    },
    destroy: () => webSocket.terminate(),
  };
}

export async function dialWebSocket(
  { managers, caHash, secret }: Credential,
  signal: AbortSignal,
  reached?: () => void,
): Promise<Wire> {
  const { socket, address } = await dialManager({ managers, caHash, timeoutMs: DIAL_TIMEOUT_MS, signal, reached });
  const webSocket = new WebSocket(`wss://${MANAGER_SERVER_NAME}${AGENT_PATH}`, {
    createConnection: () => socket,
    headers: { authorization: `Bearer ${secret}` },
    maxPayload: MAX_MANAGER_MESSAGE_BYTES,
    perMessageDeflate: false,
  });
  return new Promise((resolve, reject) => {
    const fail = (error: Error): void => {
      signal.removeEventListener('abort', giveUp);
      reject(error);
      socket.destroy();
    };
    const giveUp = (): void => fail(new Error(`no answer from the manager at ${address}`));
    signal.addEventListener('abort', giveUp);
    webSocket.on('error', (error) => webSocket.readyState !== WebSocket.OPEN && fail(error));
    webSocket.on('unexpected-response', (_request, response) =>
      fail(new HandshakeRefused(address, response.statusCode ?? 0)),
    );
    webSocket.on('open', () => {
      signal.removeEventListener('abort', giveUp);
      resolve(transportOf(webSocket, socket, address));
    });
    if (signal.aborted) giveUp();
  });
}

/** Asks a manager to admit this node. Rejects as soon as the signal is aborted, even during the dial. */
export function postJoin(credential: Credential, request: JoinRequest, signal: AbortSignal): Promise<unknown> {
  const client = new ManagerClient(credential);
  let giveUp: () => void;
  return new Promise((resolve, reject) => {
    giveUp = () => reject(signal.reason);
    signal.addEventListener('abort', giveUp);
    client.call('POST', JOIN_PATH, request).then(resolve, reject);
  }).finally(() => {
    signal.removeEventListener('abort', giveUp);
    client.close();
  });
}
