// The API's WebSockets, which Fastify doesn't see.
import { EXEC_PATH } from '../../shared/protocol/exec.ts';
import { AGENT_PATH } from '../../shared/protocol/messages.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { agentUpgrade } from './agent-socket.ts';
import type { ApiParts, Upgrade } from './context.ts';
import { refuseUpgrade } from './errors.ts';
import { execUpgrade } from './exec-socket.ts';

export const SOCKETS: Record<string, (parts: ApiParts) => Upgrade> = {
  [AGENT_PATH]: agentUpgrade,
  [EXEC_PATH]: execUpgrade,
};

/** Hands each request for a WebSocket to the socket at its path. */
export function upgrades(parts: ApiParts): Upgrade {
  const byPath = new Map(Object.entries(SOCKETS).map(([path, make]) => [path, make(parts)]));
  return (request, stream, head) => {
    stream.on('error', () => stream.destroy());
    try {
      const upgrade = byPath.get(request.url?.split('?')[0] ?? '');
      if (!upgrade) throw new Refusal('unauthorized', 'no credential opens a socket at this path');
      upgrade(request, stream, head);
    } catch (error) {
      if (error instanceof Refusal && error.code === 'unauthorized')
        parts.guard.failedLogins.note(request.socket.remoteAddress ?? '');
      refuseUpgrade(stream, error);
    }
  };
}
