import { EventEmitter, once } from 'node:events';
import type { Fingerprint } from '../../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import { AWAIT_QUIET } from '../../../shared/protocol/draining.ts';
import type { NetworkMessage, NetworkSettings } from '../../../shared/protocol/network.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import { type ContainerView, EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { handle, type TaskHook } from '../task-hook.ts';
import { Admission } from './admission.ts';
import { Attachments } from './attachments.ts';
import { Datapath, type Ground } from './datapath.ts';
import { ensureNetwork, removeNetwork } from './docker-network.ts';
import { FirstHealth } from './first-health.ts';
import { Journal } from './journal.ts';
import { gatewayOf, macOf, TUNNEL } from './layout.ts';
import { Poller } from './poller.ts';
import { Site } from './site.ts';
import { isEmpty, View } from './view.ts';

const LOOK_EVERY_MS = 2000;
const THOROUGH_EVERY_MS = 30_000;
/** How long the agent's start waits for the checks, so that the first hello has their result. */
const FIRST_CHECK_MS = 3000;
const PREPARE_WAIT_MS = 10_000;
const FIRST_RETRY_MS = 250;
/** About as long as a container takes to start or stop. */
const HURRY_MS = 3000;
const MAX_FACT_LENGTH = 1000;

type Turn = 'change' | 'look' | 'thorough';

function deferred(): { promise: Promise<void>; resolve(after?: Promise<void>): void } {
  let resolve: (after?: Promise<void>) => void = () => undefined;
  const promise = new Promise<void>((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

/**
 * The node's side of the cluster network. All work on the host is done in turns, one at a time, and each turn takes
 * all that has come since the last, so a burst of changes is one transaction.
 */
export class ClusterNetwork implements TaskHook {
  readonly handlers = [handle(AWAIT_QUIET, ({ addresses }, signal) => this.datapath.awaitQuiet(addresses, signal))];
  private readonly context: HostContext;
  private readonly stopping = new AbortController();
  private readonly view = new View();
  private readonly site = new Site();
  private readonly firstHealth = new FirstHealth();
  private readonly turns = new EventEmitter().setMaxListeners(0);
  private readonly journal: Journal;
  private readonly admission: Admission;
  private readonly attachments: Attachments;
  private readonly datapath: Datapath;
  private readonly pollers: { host: Poller; ports: Poller };
  /** The tasks that have come or changed since the kernel was last brought up to date. */
  private readonly unapplied = new Map<string, number>();
  private changeCount = 0;
  private next = deferred();
  private due: Turn | undefined;
  private working: Promise<void> | undefined;
  private checking: Promise<void> | undefined;
  private ensuring: Promise<void> | undefined;
  private cancelRetry: Cancel | undefined;
  private thoroughAtMs = 0;
  private failures = 0;
  private error: string | undefined;
  private toldFact = '';
  /** The host may have devices and rules of this node's. */
  private hasTraces = false;
  private isUp = false;

  constructor(context: HostContext) {
    this.context = context;
    this.journal = new Journal(context.state, this.view);
    this.admission = new Admission(context, this.stopping.signal);
    this.attachments = new Attachments(context.folder);
    this.datapath = new Datapath(context, this.view);
    this.pollers = {
      host: new Poller(context.clock, LOOK_EVERY_MS, async () => this.look()),
      ports: new Poller(context.clock, LOOK_EVERY_MS, async () => (this.isUp ? this.datapath.ports.look() : undefined)),
    };
  }

  async open(): Promise<void> {
    await Promise.all([this.journal.load(), this.attachments.load()]);
    const { settings } = this.view;
    this.hasTraces = settings !== undefined;
    this.site.resolved = this.journal.address;
    this.thoroughAtMs = this.context.clock.monotonicMs() + THOROUGH_EVERY_MS;
    // After a reboot there is nothing to listen on yet, and the first turn tries again. It also reports a failed survey.
    if (settings) await this.datapath.serveNames(settings).catch(() => undefined);
    const surveyed = this.site.survey(settings?.port, true).catch(() => undefined);
    await pause(this.context.clock, FIRST_CHECK_MS, this.stopping.signal, Promise.all([this.check(), surveyed]));
    await surveyed;
  }

  fingerprint(localAddress: string): Fingerprint {
    const { site, datapath } = this;
    if (localAddress !== site.advertised) {
      site.advertised = localAddress;
      void site.resolve().then(() => this.ask('change'));
    }
    const obstacle = this.obstacle()?.slice(0, MAX_FACT_LENGTH);
    const busyPorts = datapath.busyPorts.length > 0 ? datapath.busyPorts.slice(0, 10_000) : undefined;
    return { clusterNetwork: { ...site.fact(), obstacle, busyPorts, error: this.error?.slice(0, MAX_FACT_LENGTH) } };
  }

  engineFound(): void {
    // A check that is under way may have asked before the engine was there.
    void Promise.resolve(this.checking).then(() => (this.admission.isAdmitted ? this.ask('thorough') : this.check()));
  }

  assigned(): void {
    // A container of ours that has the port through Docker may be about to stop.
    if (this.datapath.busyPorts.length > 0) this.pollers.host.hurry(HURRY_MS * 5);
  }

  followNetwork(message: NetworkMessage): Promise<void> {
    const change = this.view.apply(message);
    if (!isEmpty(change)) {
      this.journal.note(change);
      this.datapath.note(change);
      this.changeCount++;
      for (const { taskId } of change.endpoints) this.unapplied.set(taskId, this.changeCount);
      for (const taskId of change.removed.endpoints) this.unapplied.delete(taskId);
    }
    const { promise } = this.next;
    this.ask('change');
    return promise;
  }

  async prepare(task: Assignment, signal: AbortSignal, container?: ContainerView): Promise<Assignment> {
    if (!task.network) return task;
    const settings = await this.whenKnown(task, container !== undefined, signal);
    await this.ensureDockerNetwork();
    return this.attachments.attach(task, gatewayOf(settings.subnet), this.admission.canBindFiles);
  }

  /** A look during the start would only wait for it, since the engine shows no container while it starts it. */
  afterStart({ network }: Assignment): void {
    if (!network || !this.isUp || this.stopping.signal.aborted) return;
    const { ports } = this.datapath;
    void ports.look().then(() => ports.isUnfinished && this.pollers.ports.hurry(HURRY_MS));
  }

  amend(report: TaskReport, { network }: Assignment, container: ContainerView | undefined): TaskReport {
    return network ? this.firstHealth.amend(report, container) : report;
  }

  held(): Iterable<string> {
    return this.attachments.taskIds;
  }

  release(taskId: string): Promise<void> {
    this.firstHealth.forget(taskId);
    return this.attachments.release(taskId);
  }

  async leave(): Promise<void> {
    // An agent that was stopped while leaving gets here right after its start.
    await this.checking;
    await this.check();
    await this.rest();
    if (this.hasTraces && this.admission.isAdmitted) {
      await this.takeBack().catch((error: unknown) =>
        this.context.log.warn({}, `can't remove the cluster network from this host: ${messageOf(error)}`),
      );
    }
    const nothing = { peers: [], services: [], endpoints: [] };
    this.journal.note(this.view.apply({ full: true, ...nothing, removed: nothing }));
    await Promise.all([this.journal.save(), this.attachments.clear()]);
  }

  async stop(): Promise<void> {
    await this.rest();
    await Promise.all([this.datapath.closeNames(), this.admission.close()]);
  }

  private async rest(): Promise<void> {
    this.stopping.abort();
    this.cancelRetry?.();
    await Promise.all([this.pollers.host.stop(), this.pollers.ports.stop(), this.checking, this.working]);
    await Promise.allSettled([this.ensuring, this.datapath.ports.settled()]);
  }

  private obstacle(): string | undefined {
    return this.admission.obstacle ?? this.site.obstacle;
  }

  private check(): Promise<void> {
    if (this.stopping.signal.aborted) return Promise.resolve();
    this.checking ??= this.admission.check().then(() => {
      this.checking = undefined;
      this.ask('change');
    });
    return this.checking;
  }

  private look(): void {
    const nowMs = this.context.clock.monotonicMs();
    const isThorough = nowMs >= this.thoroughAtMs;
    if (isThorough) {
      this.thoroughAtMs = nowMs + THOROUGH_EVERY_MS;
      if (!this.admission.isAdmitted) void this.check();
      void this.site.resolve();
    }
    // After a failure the retries set the pace.
    if (this.admission.isHostFit && this.failures === 0) this.ask(isThorough ? 'thorough' : 'look');
  }

  private ask(kind: Turn): void {
    if (this.stopping.signal.aborted) return;
    if (this.due === undefined || this.due === 'change' || kind === 'thorough') this.due = kind;
    this.working ??= this.work();
  }

  private async work(): Promise<void> {
    const { clock, log } = this.context;
    // Messages that came in one read are all in by then.
    await new Promise(setImmediate);
    while (this.due && !this.stopping.signal.aborted) {
      const { due, next, changeCount } = this;
      this.due = undefined;
      this.next = deferred();
      this.cancelRetry?.();
      try {
        await this.turn(due);
        for (const [id, count] of this.unapplied) if (count <= changeCount) this.unapplied.delete(id);
        this.failures = 0;
        this.error = undefined;
        next.resolve();
      } catch (error) {
        if (messageOf(error) !== this.error) log.warn({}, `can't set up the cluster network: ${messageOf(error)}`);
        this.error = messageOf(error);
        this.isUp = false;
        // Those who wait go on waiting, and with them those who came meanwhile.
        this.next.resolve(next.promise);
        this.next = next;
        const delayMs = Math.min(FIRST_RETRY_MS * 2 ** this.failures++, THOROUGH_EVERY_MS);
        this.cancelRetry = clock.after(delayMs, () => this.ask('thorough'));
      }
      this.turns.emit('done');
      this.tellIfChanged();
    }
    if (this.stopping.signal.aborted) this.cancelRetry?.();
    this.working = undefined;
  }

  private tellIfChanged(): void {
    const { advertised } = this.site;
    const fact = JSON.stringify(advertised && this.fingerprint(advertised));
    if (fact === this.toldFact) return;
    this.toldFact = fact;
    this.context.factsChanged();
  }

  private async turn(kind: Turn): Promise<void> {
    const { site, journal, view, datapath } = this;
    if (this.admission.isHostFit) await site.survey(view.settings?.port, kind === 'thorough');
    if (site.address) journal.noteAddress(site.address);
    const saving = journal
      .save()
      .catch((error: unknown) => this.context.log.warn({}, `can't save the cluster network: ${messageOf(error)}`));
    try {
      const ground = this.ground();
      const wasUp = this.isUp;
      if (ground) {
        this.hasTraces = true;
        if (kind !== 'change') await datapath.inspect(ground, kind === 'thorough');
        await datapath.apply(ground);
      } else datapath.pause();
      this.isUp = ground !== undefined;
      // Ahead of the first task, whose `prepare` tells of a failure.
      if (this.isUp && !wasUp && this.admission.isAdmitted) this.ensureDockerNetwork().catch(() => undefined);
      if (!view.settings && this.hasTraces && this.admission.isAdmitted) await this.takeBack();
    } finally {
      await saving;
    }
  }

  /** Left out: the kernel is not to be touched. */
  private ground(): Ground | undefined {
    const { settings } = this.view;
    const { underlay } = this.site;
    const { address } = this.journal;
    const { isAdmitted, isHostFit } = this.admission;
    if (!settings || !underlay || !address || !isHostFit || this.obstacle()) return undefined;
    // While the engine is down, the tunnel that an earlier run made shows as well that this is the right namespace.
    const isOurs = underlay.links.some(
      (link) => link.ifname === TUNNEL && link.address === macOf(TUNNEL, settings.subnet),
    );
    return isAdmitted || (this.hasTraces && isOurs) ? { settings, underlay, address } : undefined;
  }

  private async takeBack(): Promise<void> {
    await Promise.allSettled([this.ensuring]);
    try {
      await removeNetwork(this.context.docker(), this.context.owner);
    } finally {
      await this.datapath.remove();
    }
    this.hasTraces = false;
  }

  /** Tasks that start together share one look at the engine. */
  private ensureDockerNetwork(): Promise<void> {
    const ensure = async (): Promise<void> => {
      const { settings } = this.view;
      if (!settings) return;
      const isIdle = (): boolean => this.attachments.taskIds.size === 0;
      // Docker may have made the bridge anew.
      if (await ensureNetwork(this.context.docker(), { settings, owner: this.context.owner, isIdle })) this.ask('look');
    };
    this.ensuring ??= ensure().finally(() => {
      this.ensuring = undefined;
    });
    return this.ensuring;
  }

  /** A start waits until the kernel's rules have the task, or its first packets would be dropped. Creating it doesn't. */
  private async whenKnown(
    { id, network }: Assignment,
    isStart: boolean,
    signal: AbortSignal,
  ): Promise<NetworkSettings> {
    const late = new AbortController();
    const giveUp = (): void => late.abort();
    const cancel = this.context.clock.after(PREPARE_WAIT_MS, giveUp);
    for (const each of [signal, this.stopping.signal]) each.addEventListener('abort', giveUp);
    try {
      for (;;) {
        const { settings, endpoints } = this.view;
        const isKnown = endpoints.get(id)?.address === network?.address && !(isStart && this.unapplied.has(id));
        if (settings && isKnown && this.isUp && this.admission.isAdmitted) return settings;
        const cause = this.obstacle() ?? this.error;
        if (cause || late.signal.aborted)
          throw new EngineError('transient', `waiting for the cluster network${cause ? `: ${cause}` : ''}`);
        await once(this.turns, 'done', { signal: late.signal }).catch(() => undefined);
      }
    } finally {
      cancel();
      for (const each of [signal, this.stopping.signal]) each.removeEventListener('abort', giveUp);
    }
  }
}
