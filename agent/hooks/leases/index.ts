import { z } from 'zod';
import { RENEW_EVERY_MS, Renewals } from '../../../shared/model/lease.ts';
import { HELD_FOR_DATA } from '../../../shared/model/storage.ts';
import type { Assignment, TaskLease } from '../../../shared/model/task.ts';
import { CHECK_LEASE, GRANT_LEASES } from '../../../shared/protocol/standby.ts';
import { type Cancel, every } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { pause } from '../../../shared/util/wait.ts';
import { EngineError } from '../../docker/engine.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import { handle, type TaskHook } from '../task-hook.ts';
import { answerRenewals } from './datagrams.ts';
import type { KeeperRequest, LeaseStatus, WantedLease } from './keeper.ts';
import { tellKeeper } from './keeper-process.ts';

const GRANTS_FILE = 'granted-leases.json';
const POLL_MS = 100;
/** How long a start waits for a lease's first renewal before the task says why it waits. */
const FIRST_RENEWAL_MS = 5000;

/** The parts of leases that need a process or a socket. The simulator replaces them. */
export interface LeaseTools {
  tellKeeper(request: KeeperRequest): Promise<LeaseStatus[]>;
  answerRenewals: typeof answerRenewals;
}

/** As the writer's node: keeps the lease keeper told of the containers, and starts none without its lease. */
class HeldLeases {
  private readonly context: HostContext;
  private readonly tools: LeaseTools;
  private readonly tasks = new Map<string, { lease: TaskLease; containerId: string | undefined }>();
  private readonly mutex = new KeyedMutex();
  private statuses: LeaseStatus[] = [];
  private isComplete = false;
  private cancelTimer: Cancel | undefined;

  constructor(context: HostContext, tools: LeaseTools) {
    this.context = context;
    this.tools = tools;
  }

  assigned(tasks: Assignment[]): void {
    const leased = tasks.filter(({ lease }) => lease);
    // The first set is passed on even with no lease in it, since an earlier agent's keeper may still run.
    if (this.isComplete && this.tasks.size + leased.length === 0) return;
    this.isComplete = true;
    for (const id of this.tasks.keys()) if (!leased.some((task) => task.id === id)) this.tasks.delete(id);
    for (const { id, lease } of leased)
      if (lease) this.tasks.set(id, { lease, containerId: this.tasks.get(id)?.containerId });
    this.syncSoon();
  }

  /**
   * Returns whether the keeper has yet to learn of the container. The lease of `task` counts only until a manager has
   * sent a set: a start that is under way may have an older assignment, whose lease nobody would renew.
   */
  note(task: Assignment, containerId: string | undefined): boolean {
    const known = this.tasks.get(task.id);
    const lease = this.isComplete ? known?.lease : task.lease;
    if (lease) this.tasks.set(task.id, { lease, containerId: containerId ?? known?.containerId });
    return lease !== undefined && containerId !== undefined && containerId !== known?.containerId;
  }

  /** The keeper is told again and again while there is a lease, so that one which has died is replaced. */
  syncSoon(): void {
    if (this.tasks.size > 0) this.cancelTimer ??= every(this.context.clock, RENEW_EVERY_MS, () => this.syncSoon());
    else this.stop();
    this.sync().catch((error: unknown) =>
      this.context.log.warn({}, `can't reach the lease keeper: ${messageOf(error)}`),
    );
  }

  /** Ends the keeper, also one that an earlier agent started. Call it once the node's containers are gone. */
  async endAll(): Promise<void> {
    this.tasks.clear();
    this.isComplete = true;
    this.stop();
    await this.sync().catch((error: unknown) =>
      this.context.log.warn({}, `can't end the lease keeper: ${messageOf(error)}`),
    );
  }

  stop(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
  }

  /** The lease's status as soon as it passes `test`, or else after a few seconds. */
  async statusWhen(
    id: string,
    test: (status: LeaseStatus) => boolean,
    signal: AbortSignal,
  ): Promise<LeaseStatus | undefined> {
    const { clock } = this.context;
    for (const endMs = clock.monotonicMs() + FIRST_RENEWAL_MS; ; await pause(clock, POLL_MS, signal)) {
      const status = (await this.sync()).find((each) => each.id === id);
      if ((status && test(status)) || signal.aborted || clock.monotonicMs() >= endMs) return status;
    }
  }

  private sync(): Promise<LeaseStatus[]> {
    return this.mutex.take('', async () => {
      const leases = new Map<string, WantedLease>();
      for (const { lease, containerId } of this.tasks.values()) {
        const containerIds = [...(leases.get(lease.id)?.containerIds ?? []), ...(containerId ? [containerId] : [])];
        leases.set(lease.id, {
          ...lease,
          containerIds,
          endsAtMs: this.statuses.find(({ id }) => id === lease.id)?.endsAtMs,
        });
      }
      this.statuses = await this.tools.tellKeeper({ leases: [...leases.values()], isComplete: this.isComplete });
      return this.statuses;
    });
  }
}

/** As a standby's node: renews the leases that a manager has listed. The list outlasts a restart with no manager. */
class GrantedLeases {
  readonly renewals: Renewals;
  private readonly saved: PersistentMap<boolean>;
  private readonly tools: LeaseTools;
  private readonly mutex = new KeyedMutex();
  private stopListening: (() => void) | undefined;

  constructor({ clock }: HostContext, saved: PersistentMap<boolean>, tools: LeaseTools) {
    this.renewals = new Renewals(() => clock.monotonicMs());
    this.saved = saved;
    this.tools = tools;
  }

  set(ids: string[]): Promise<void> {
    return this.mutex.take('', async () => {
      const changes = new Map<string, boolean | undefined>();
      for (const id of this.saved.all.keys()) if (!ids.includes(id)) changes.set(id, undefined);
      for (const id of ids) if (!this.saved.all.has(id)) changes.set(id, true);
      if (changes.size > 0) await this.saved.saveAll(changes);
      if (ids.length === 0) return this.stop();
      this.stopListening ??= await this.tools.answerRenewals((id, isRunning) => {
        if (this.saved.all.has(id)) this.renewals.note(id, isRunning);
        return this.saved.all.has(id);
      });
    });
  }

  stop(): void {
    this.stopListening?.();
    this.stopListening = undefined;
  }
}

/** The task hook that keeps a service and its standby from both running. shared/model/lease.ts has the rule. */
export async function openLeases(
  context: HostContext,
  tools: LeaseTools = {
    tellKeeper: (request) => tellKeeper(context.nodeId, { ...request, credential: context.credential() }),
    answerRenewals,
  },
): Promise<TaskHook> {
  const saved = await PersistentMap.open(context.state, GRANTS_FILE, z.boolean());
  const [held, granted] = [new HeldLeases(context, tools), new GrantedLeases(context, saved, tools)];
  await granted
    .set([...saved.all.keys()])
    .catch((error: unknown) => context.log.warn({}, `can't renew leases: ${messageOf(error)}`));
  return {
    assigned: (tasks) => held.assigned(tasks),
    async prepare(task, signal, container) {
      if (!task.lease || !container) return task;
      held.note(task, container.id);
      if ((await held.statusWhen(task.lease.id, ({ mayStart }) => mayStart, signal))?.mayStart) return task;
      throw new EngineError(
        'held',
        `${HELD_FOR_DATA}: neither a manager nor its standby has confirmed that this node still has the live copy`,
      );
    },
    afterStart({ lease }) {
      if (lease) held.syncSoon();
    },
    amend(report, task, container) {
      if (held.note(task, container?.id)) held.syncSoon();
      return report;
    },
    handlers: [
      handle(GRANT_LEASES, async ({ ids, about = '' }) => {
        await granted.set(ids);
        return granted.renewals.agesOf(about);
      }),
      handle(CHECK_LEASE, async ({ id }, signal) => {
        const status = await held.statusWhen(id, ({ reachesStandby }) => reachesStandby, signal);
        return { reachesStandby: status?.reachesStandby ?? false };
      }),
    ],
    async leave() {
      await held.endAll();
      await granted.set([]);
    },
    async stop() {
      held.stop();
      granted.stop();
    },
  };
}
