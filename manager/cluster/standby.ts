import { createServer, type Server } from 'node:https';
import type { TlsOptions } from 'node:tls';
import { MANAGERS_HEADER, type NotLeading, ROLE_HEADER } from '../../shared/api/headers.ts';
import { HEALTH_PATH, type Health } from '../../shared/api/managers.ts';
import { REFUSAL_STATUS } from '../../shared/util/errors.ts';
import { healthStatusCode } from '../api/routes/monitoring.ts';
import type { ManagerProcess } from './process.ts';

/**
 * The server that answers while this manager has no state loaded. It can't check users' tokens, so it only takes the
 * leader's order to upgrade, and says where the other managers are and why it can't serve. A request for a WebSocket gets the same answer, and the agent tries the
 * next address. `failure` returns why the manager can't even stand by, if it can't.
 */
export function standbyServer(
  tls: TlsOptions,
  { peers, upgrades }: Pick<ManagerProcess, 'peers' | 'upgrades'>,
  failure: () => string | undefined,
): Server {
  // These connections all stay anonymous, so the listener limits their number and their time.
  return createServer({ ...tls, minVersion: 'TLSv1.2' }, (request, response) => {
    const cause = failure();
    if (request.method === 'GET' && request.url?.split('?')[0] === HEALTH_PATH) {
      const health: Health = { status: cause === undefined ? 'ok' : 'failing', role: 'standby' };
      response.writeHead(healthStatusCode(health, request.url), { 'content-type': 'application/json' });
      return void response.end(JSON.stringify(health));
    }
    if (upgrades.isOrder(request))
      return void upgrades.takeOrder(request).then(
        (answer) => response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(answer)),
        () => response.destroy(),
      );
    const leader = peers.list().find(({ role }) => role === 'leader');
    const role: NotLeading = cause === undefined ? 'standby' : 'cut-off';
    const message =
      cause === undefined
        ? `this manager is a standby, and ${leader ? `the leader is at ${leader.addresses[0]}` : 'none leads yet'}`
        : `no manager can lead, and the containers run on: ${cause}`;
    // Closing on a body that is still coming would reset the connection before the client has read this.
    request.resume().on('end', () => {
      response.writeHead(REFUSAL_STATUS.unavailable, {
        'content-type': 'application/json',
        connection: 'close',
        [ROLE_HEADER]: role,
        [MANAGERS_HEADER]: peers.addresses.join(),
      });
      response.end(JSON.stringify({ code: 'unavailable', message }));
    });
  });
}
