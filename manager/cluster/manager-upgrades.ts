// Carries the order to upgrade from the leader to each manager: to its own process, or over HTTPS to a standby.
import type { IncomingMessage } from 'node:http';
import { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import type { ManagerView } from '../../shared/api/managers.ts';
import { type Credential, tokenId } from '../../shared/api/token.ts';
import { ManagerApi } from '../../shared/client/api.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { type SelfUpgrade, UPGRADE_STANDBY_PATH, UpgradeAnswer, UpgradeOrder } from '../../shared/protocol/upgrade.ts';
import { sha256 } from '../../shared/util/canonical.ts';
import { bearerOf } from '../api/auth.ts';
import type { Peers } from '../api/context.ts';
import type { Managers } from '../workers/upgrade/upgrader.ts';

export class ManagerUpgrades implements Managers {
  /** This manager's local token, with the other managers' addresses. It is set once the manager has the cluster's keys. */
  credential: Credential = { managers: [], caHash: '', secret: '' };
  private readonly peers: Peers;
  private readonly self: SelfUpgrade | undefined;

  constructor(peers: Peers, self: SelfUpgrade | undefined) {
    this.peers = peers;
    this.self = self;
  }

  list(): ManagerView[] {
    return this.peers.list();
  }

  async order(...[{ name, isLeader }, order, download]: Parameters<Managers['order']>): Promise<UpgradeAnswer> {
    if (isLeader) return this.advance(order, download);
    const { addresses = [name] } = this.list().find((each) => each.addresses.includes(name)) ?? {};
    const client = new ManagerClient({ ...this.credential, managers: addresses });
    const answer = client.open('POST', UPGRADE_STANDBY_PATH, Readable.from(JSON.stringify(order)));
    return UpgradeAnswer.parse(await answer.then(json).finally(() => client.close()));
  }

  /** Whether a request to a standby is an order from another manager. etcd has the hash of each manager's token. */
  isOrder({ method, url, headers }: IncomingMessage): boolean {
    const secret = bearerOf(headers) ?? '';
    const isManager = this.peers.localTokens.get(tokenId(secret))?.secretHash === sha256(secret);
    return isManager && method === 'POST' && url === UPGRADE_STANDBY_PATH;
  }

  async takeOrder(request: IncomingMessage): Promise<UpgradeAnswer> {
    return this.advance(UpgradeOrder.parse(await json(request)), async () => {
      const client = new ManagerClient(this.credential);
      const body = await new ManagerApi(client).download('GET /v1/upgrade/program');
      return body.once('close', () => client.close());
    });
  }

  private async advance(order: UpgradeOrder, download: () => Promise<Readable>): Promise<UpgradeAnswer> {
    return this.self?.advance(order, download) ?? { state: 'failed', reason: 'it runs inside another program' };
  }
}
