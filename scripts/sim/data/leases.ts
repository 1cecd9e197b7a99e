import type { LeaseTools } from '../../../agent/hooks/leases/index.ts';
import { Keeper } from '../../../agent/hooks/leases/keeper.ts';
import type { Membership } from '../../../agent/host-hooks.ts';
import { LEASE_MS, leasePath } from '../../../shared/model/lease.ts';
import type { TaskLease } from '../../../shared/model/task.ts';
import { sha256 } from '../../../shared/util/canonical.ts';
import type { Dice } from '../dice.ts';
import type { Container } from '../fakes/engine.ts';
import { type Life, Spell } from '../fakes/time.ts';
import type { Host } from '../host.ts';
import type { DataCluster } from './cluster.ts';

export type Grantor = 'manager' | 'standby';

interface KeeperProcess {
  keeper: Keeper;
  boot: Life;
  secret: string;
}

/** One host's part in leases: the real keeper, which outlives the agent, and the host's link to the other hosts. */
export class LeaseHost {
  readonly toPeers: Spell;
  readonly fromPeers: Spell;
  private readonly cluster: DataCluster;
  private readonly host: Host;
  private readonly dice: Dice;
  /** By node id. */
  private readonly processes = new Map<string, KeeperProcess>();
  private readonly missedAtMs: Record<Grantor, number> = { manager: -Infinity, standby: -Infinity };
  private listener: { life: Life; renews(id: string, isRunning: boolean): boolean } | undefined;

  constructor(cluster: DataCluster, host: Host, dice: Dice) {
    this.cluster = cluster;
    this.host = host;
    this.dice = dice;
    this.toPeers = new Spell(cluster.time);
    this.fromPeers = new Spell(cluster.time);
  }

  /** Whether no request for a renewal has gone unheard or unanswered for as long as a lease lasts. */
  hasReached(grantor: Grantor): boolean {
    return this.cluster.time.nowMs - this.missedAtMs[grantor] > LEASE_MS;
  }

  toolsFor(life: Life, { nodeId, credential }: Pick<Membership, 'nodeId' | 'credential'>): LeaseTools {
    return {
      tellKeeper: async (request) => {
        await life.sleep(this.dice.between(1, 5));
        const found = this.processes.get(nodeId);
        const process = found?.boot.isAlive && !found.keeper.isIdle ? found : this.startKeeper();
        this.processes.set(nodeId, process);
        process.secret = credential().secret;
        return process.keeper.update(request);
      },
      answerRenewals: async (renews) => {
        this.listener = { life, renews };
        return () => {
          if (this.listener?.life === life) this.listener = undefined;
        };
      },
    };
  }

  private startKeeper(): KeeperProcess {
    const { cluster, host } = this;
    const { boot, engine } = host;
    const running = (id: string): Container | undefined => engine.running().find(({ view }) => view.id === id);
    const keeper = new Keeper({
      clock: boot,
      uptimeMs: () => boot.monotonicMs(),
      askManager: ({ id }, isRunning) => this.ask('manager', boot, this.askManager(process, id, isRunning)),
      askStandby: (lease, isRunning) => this.ask('standby', boot, this.askStandby(boot, lease, isRunning)),
      isRunning: (id) => running(id) !== undefined,
      kill(id) {
        const container = running(id);
        if (!container) return;
        cluster.failovers.killing(host, container);
        engine.exit(container, 137);
      },
    });
    const process: KeeperProcess = { keeper, boot, secret: '' };
    return process;
  }

  /** `answer` gives undefined if the request or its answer is lost. */
  private ask(grantor: Grantor, boot: Life, answer: Promise<boolean | undefined>): Promise<boolean> {
    return new Promise((resolve) => {
      const end = (isRenewed?: boolean): void => {
        cancel();
        if (isRenewed === undefined) this.missedAtMs[grantor] = this.cluster.time.nowMs;
        resolve(isRenewed === true);
      };
      const cancel = boot.after(LEASE_MS / 2, end);
      void answer.then(end);
    });
  }

  private async askManager(
    { boot, secret }: KeeperProcess,
    id: string,
    isRunning: boolean,
  ): Promise<boolean | undefined> {
    const { manager, api } = this.cluster;
    const { cable } = this.host;
    await boot.sleep(cable.latencyMs());
    const node = manager.running?.state.nodesBySecretHash.get(sha256(secret));
    if (cable.isCut || !node) return undefined;
    const request = { params: { id }, body: { isRunning }, node };
    const answer = await api<{ isRenewed: boolean }>(`PUT ${leasePath(':id')}`, request).catch(() => undefined);
    await boot.sleep(cable.latencyMs());
    return cable.isCut ? undefined : answer?.isRenewed;
  }

  /** With only the way back cut, the standby renews a lease and the keeper never learns of it. */
  private async askStandby(boot: Life, { id, address }: TaskLease, isRunning: boolean): Promise<boolean | undefined> {
    await boot.sleep(this.dice.between(1, 20));
    const peer = [...this.cluster.leaseHosts.values()].find(({ host }) => host.address === address);
    if (!peer || this.toPeers.isOn || peer.fromPeers.isOn) return undefined;
    const isRenewed = peer.listener?.life.isAlive === true && peer.listener.renews(id, isRunning);
    return peer.toPeers.isOn || this.fromPeers.isOn || !peer.host.hasAgent ? undefined : isRenewed;
  }
}
