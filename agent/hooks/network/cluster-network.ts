import { EventEmitter, once } from 'node:events';
import { MAX_LISTED_PEERS } from '../../../shared/model/network.ts';
import type { Fingerprint } from '../../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import { CHECK_NETWORK } from '../../../shared/protocol/doctor.ts';
import type { NetworkMessage, NetworkSettings } from '../../../shared/protocol/network.ts';
import { AWAIT_DRAINED, CHECK_ADDRESS } from '../../../shared/protocol/network.ts';
import { backOffMs } from '../../../shared/util/back-off.ts';
import { type Cancel, every } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { removeIfEmpty } from '../../../shared/util/fs.ts';
import { pause } from '../../../shared/util/wait.ts';
import { type ContainerView, EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { handle, type TaskHook } from '../task-hook.ts';
import { Admission, VerdictWait } from './admission.ts';
import { Attachments, FirstHealth } from './attachments.ts';
import { Datapath, type DatapathConfig } from './datapath.ts';
import { findNetwork, NetworkEnsurer, removeNetwork } from './docker-network.ts';
import { Encryption } from './encryption.ts';
import { checkAddress, FloatingAddresses } from './floating/addresses.ts';
import { Journal } from './journal.ts';
import { gatewayOf, macOf, RUN_FOLDER, TUNNEL } from './layout.ts';
import { NodeAddress } from './node-address.ts';
import { PeerProbes, PROBE_EVERY_MS } from './peer-probes.ts';
import { Poller } from './poller.ts';
import { StartBurst } from './start-burst.ts';
import { isEmpty, onlyAddsServers, View } from './view.ts';

const POLL_EVERY_MS = 2000;
const THOROUGH_EVERY_MS = 30_000;
/** How long the agent's start waits for the host checks, so that the first `hello` can include their result. */
const FIRST_CHECK_MS = 3000;
const PREPARE_WAIT_MS = 10_000;
const FIRST_RETRY_MS = 250;
/** How long to poll faster when a change is expected: about as long as a container takes to start or stop. */
const HURRY_MS = 3000;
const MAX_FACT_LENGTH = 1000;

/**
 * How much one sync does. `change` applies what the manager has sent. `check` first looks for changes that others made
 * to the host, without running a program. `thorough` runs programs to look as well.
 */
type SyncKind = 'change' | 'check' | 'thorough';

function deferred(): { promise: Promise<void>; resolve(after?: Promise<void>): void } {
  let resolve: (after?: Promise<void>) => void = () => undefined;
  const promise = new Promise<void>((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

/**
 * The task hook for the node's side of the cluster network. All changes to the host are made in syncs, which run one at
 * a time. Each sync applies everything that has arrived since the previous one, so a burst of changes becomes one
 * nftables transaction.
 */
export class ClusterNetwork implements TaskHook {
  readonly handlers = [
    handle(AWAIT_DRAINED, ({ addresses }, signal) => this.datapath.awaitDrained(addresses, signal)),
    handle(CHECK_ADDRESS, checkAddress),
    handle(CHECK_NETWORK, async (tasks) => {
      const ports = this.datapath.relayed.list(this.view, this.datapath.busyPorts);
      return (await import('./doctor.ts')).examineNetwork(this.view, ports, tasks);
    }),
  ];
  private readonly context: HostContext;
  private readonly stopping = new AbortController();
  private readonly view = new View();
  private readonly nodeAddress = new NodeAddress();
  private readonly firstHealth = new FirstHealth();
  private readonly syncs = new EventEmitter().setMaxListeners(0);
  private readonly probes = new PeerProbes(this.view, () => this.requestSync('change'));
  private readonly floating: FloatingAddresses;
  private readonly encryption: Encryption;
  private readonly cancelProbes: Cancel;
  private readonly journal: Journal;
  private readonly admission: Admission;
  private readonly verdict: VerdictWait;
  private readonly attachments: Attachments;
  private readonly datapath: Datapath;
  private readonly burst: StartBurst;
  private readonly dockerNetwork: NetworkEnsurer;
  private readonly pollers: { host: Poller; ports: Poller };
  /** The tasks whose endpoints have changed since the last sync, each with the `changeCount` of that change. */
  private readonly unapplied = new Map<string, number>();
  private changeCount = 0;
  /** Resolves when the next sync succeeds. */
  private nextSync = deferred();
  private due: SyncKind | undefined;
  private syncing: Promise<void> | undefined;
  private checking: Promise<void> | undefined;
  private cancelRetry: Cancel | undefined;
  private thoroughAtMs = 0;
  private failures = 0;
  private error: string | undefined;
  private reportedFact = '';
  /** Whether the host may have devices and firewall rules that this node created. */
  private isInstalled = false;
  private isUp = false;

  constructor(context: HostContext) {
    this.context = context;
    this.journal = new Journal(context.state, this.view);
    this.admission = new Admission(context, this.stopping.signal);
    this.verdict = new VerdictWait(context.clock, () => this.requestSync('change'));
    this.attachments = new Attachments(context.folder);
    this.floating = new FloatingAddresses(context.clock);
    this.encryption = new Encryption(context);
    this.datapath = new Datapath(context, this.view, this.encryption, () => this.requestSync('change'));
    this.burst = new StartBurst(context.clock);
    this.dockerNetwork = new NetworkEnsurer(context, () => this.attachments.taskIds.size === 0);
    this.cancelProbes = every(context.clock, PROBE_EVERY_MS, () => this.probes.probe(this.isUp));
    this.pollers = {
      host: new Poller(context.clock, POLL_EVERY_MS, async () => this.poll()),
      ports: new Poller(context.clock, POLL_EVERY_MS, async () => (this.isUp ? this.datapath.ports.look() : undefined)),
    };
  }

  async open(): Promise<void> {
    await Promise.all([this.journal.load(), this.attachments.load(), this.encryption.check()]);
    const { settings } = this.view;
    if (settings) this.verdict.expect();
    this.isInstalled = settings !== undefined;
    this.nodeAddress.resolved = this.journal.address;
    this.thoroughAtMs = this.context.clock.monotonicMs() + THOROUGH_EVERY_MS;
    // Failures are ignored here. After a reboot the gateway address doesn't exist yet, and the first sync tries again.
    // That sync also reports a failed survey.
    if (settings) await this.datapath.startDns(settings).catch(() => undefined);
    const surveyed = this.nodeAddress.survey(settings?.port, true).catch(() => undefined);
    await pause(this.context.clock, FIRST_CHECK_MS, this.stopping.signal, Promise.all([this.checkHost(), surveyed]));
    await surveyed;
  }

  fingerprint(localAddress: string): Fingerprint {
    const { nodeAddress, datapath } = this;
    if (localAddress !== nodeAddress.advertised) {
      this.verdict.managerFound();
      nodeAddress.advertised = localAddress;
      void nodeAddress.resolve().then(() => this.requestSync('change'));
    }
    const obstacle = this.obstacle()?.slice(0, MAX_FACT_LENGTH);
    const busyPorts = datapath.busyPorts.length > 0 ? datapath.busyPorts.slice(0, 10_000) : undefined;
    const { reported } = this.probes;
    return {
      clusterNetwork: {
        ...nodeAddress.fact(),
        ...this.encryption.fact(),
        plainPeers: this.encryption.plainPeers?.slice(0, MAX_LISTED_PEERS).map(({ nodeId }) => nodeId),
        unreachablePeers: reported.length > 0 ? reported.slice(0, MAX_LISTED_PEERS) : undefined,
        floating: this.floating.fact,
        obstacle,
        busyPorts,
        error: this.error?.slice(0, MAX_FACT_LENGTH),
      },
    };
  }

  engineFound(): void {
    // Wait for any check in progress, which may have asked the engine before it was reachable.
    void Promise.resolve(this.checking).then(() =>
      this.admission.isAdmitted ? this.requestSync('thorough') : this.checkHost(),
    );
  }

  assigned(): void {
    // A busy port may belong to one of this node's own containers, which may be about to stop.
    if (this.datapath.busyPorts.length > 0) this.pollers.host.hurry(HURRY_MS * 5);
  }

  followNetwork(message: NetworkMessage): Promise<void> {
    this.verdict.end();
    const change = this.view.apply(message);
    if (!isEmpty(change)) {
      this.journal.note(change);
      this.datapath.note(change);
      this.changeCount++;
      for (const { taskId } of change.endpoints) this.unapplied.set(taskId, this.changeCount);
      for (const taskId of change.removed.endpoints) this.unapplied.delete(taskId);
    }
    const { promise } = this.nextSync;
    if (onlyAddsServers(change)) this.burst.batch(this.syncChanges);
    else this.syncChanges();
    return promise;
  }

  async prepare(task: Assignment, signal: AbortSignal, container?: ContainerView): Promise<Assignment> {
    if (!task.network) return task;
    const settings = await this.waitUntilKnown(task, container !== undefined, signal);
    await this.ensureDockerNetwork();
    const attached = await this.attachments.attach(task, gatewayOf(settings.subnet), this.admission.canBindFiles);
    if (container) this.burst.begin(task.id);
    return attached;
  }

  /**
   * Looks for the container's bridge port. Doing so any earlier would only block, because the engine doesn't answer for
   * a container while it starts it.
   */
  afterStart({ id, network }: Assignment): void {
    this.burst.end(id);
    if (network) this.burst.batch(this.setUpPorts);
  }

  amend(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport {
    const { network } = task;
    if (network && this.datapath.relayed.noteContainer(task, container)) this.requestSync('change');
    return network ? this.firstHealth.amend(report, container) : report;
  }

  held(): Iterable<string> {
    return this.attachments.taskIds;
  }

  release(taskId: string): Promise<void> {
    this.burst.end(taskId);
    this.firstHealth.forget(taskId);
    if (this.datapath.relayed.forget(taskId)) this.requestSync('change');
    return this.attachments.release(taskId);
  }

  async leave(): Promise<void> {
    // Finish the host checks first: an agent that was stopped while leaving gets here right after it starts.
    await this.checking;
    await this.checkHost();
    await this.stopWork();
    if (this.isInstalled && this.admission.isAdmitted) {
      await this.tearDown().catch((error: unknown) =>
        this.context.log.warn({}, `can't remove the cluster network from this host: ${messageOf(error)}`),
      );
    }
    const nothing = { peers: [], services: [], endpoints: [] };
    this.journal.note(this.view.apply({ full: true, ...nothing, removed: nothing }));
    await Promise.all([this.journal.save(), this.attachments.clear(), this.encryption.removeKey()]);
  }

  /** Takes the network off the host, unless containers use it. */
  async refused(): Promise<void> {
    await this.stopWork();
    if (!this.isInstalled || !this.admission.isAdmitted) return;
    try {
      if (Object.keys((await findNetwork(this.context.docker()))?.Containers ?? {}).length === 0) await this.tearDown();
    } catch (error) {
      this.context.log.warn({}, `can't remove the cluster network from this host: ${messageOf(error)}`);
    }
  }

  async stop(): Promise<void> {
    await this.stopWork();
    await Promise.all([this.datapath.stop(), this.admission.close()]);
  }

  private async stopWork(): Promise<void> {
    this.stopping.abort();
    this.cancelRetry?.();
    this.cancelProbes();
    this.burst.flush();
    this.verdict.end();
    await Promise.all([this.pollers.host.stop(), this.pollers.ports.stop(), this.checking, this.syncing]);
    await Promise.allSettled([this.dockerNetwork.settled(), this.datapath.ports.settled()]);
  }

  private readonly syncChanges = (): void => this.requestSync('change');

  private readonly setUpPorts = (): void => {
    if (!this.isUp || this.stopping.signal.aborted) return;
    const { ports } = this.datapath;
    void ports.look().then(() => ports.isUnfinished && this.pollers.ports.hurry(HURRY_MS));
  };

  private obstacle(): string | undefined {
    return this.admission.obstacle ?? this.nodeAddress.obstacle;
  }

  private checkHost(): Promise<void> {
    if (this.stopping.signal.aborted) return Promise.resolve();
    this.checking ??= this.admission.check().then(() => {
      this.checking = undefined;
      this.requestSync('change');
    });
    return this.checking;
  }

  private poll(): void {
    const nowMs = this.context.clock.monotonicMs();
    const isThorough = nowMs >= this.thoroughAtMs;
    if (isThorough) {
      this.thoroughAtMs = nowMs + THOROUGH_EVERY_MS;
      if (!this.admission.isAdmitted) void this.checkHost();
      void this.nodeAddress.resolve();
    }
    // After a failure, the back-off decides when the next sync runs.
    if (this.admission.isHostFit && this.failures === 0) this.requestSync(isThorough ? 'thorough' : 'check');
  }

  /** Schedules a sync. If one is already due, the more thorough of the two kinds runs. */
  private requestSync(kind: SyncKind): void {
    if (this.stopping.signal.aborted) return;
    if (this.due === undefined || this.due === 'change' || kind === 'thorough') this.due = kind;
    this.syncing ??= this.runSyncs();
  }

  private async runSyncs(): Promise<void> {
    const { clock, log } = this.context;
    // Yield once, so that all the messages from one read of the socket go into the same sync.
    await new Promise(setImmediate);
    while (this.due && !this.stopping.signal.aborted) {
      const { due, nextSync, changeCount } = this;
      this.due = undefined;
      this.nextSync = deferred();
      this.cancelRetry?.();
      try {
        await this.sync(due);
        for (const [id, count] of this.unapplied) if (count <= changeCount) this.unapplied.delete(id);
        this.failures = 0;
        this.error = undefined;
        nextSync.resolve();
      } catch (error) {
        if (messageOf(error) !== this.error) log.warn({}, `can't set up the cluster network: ${messageOf(error)}`);
        this.error = messageOf(error);
        this.isUp = false;
        // Callers that waited for this sync, and any that arrived during it, wait for the retry.
        this.nextSync.resolve(nextSync.promise);
        this.nextSync = nextSync;
        const delayMs = backOffMs(this.failures++, FIRST_RETRY_MS, THOROUGH_EVERY_MS);
        this.cancelRetry = clock.after(delayMs, () => this.requestSync('thorough'));
      }
      this.syncs.emit('done');
      this.reportIfChanged();
    }
    if (this.stopping.signal.aborted) this.cancelRetry?.();
    this.syncing = undefined;
  }

  private reportIfChanged(): void {
    const { advertised } = this.nodeAddress;
    const fact = JSON.stringify(advertised && this.fingerprint(advertised));
    if (fact === this.reportedFact) return;
    this.reportedFact = fact;
    this.context.factsChanged();
  }

  private async sync(kind: SyncKind): Promise<void> {
    const { nodeAddress, journal, view, datapath } = this;
    if (this.admission.isHostFit) await nodeAddress.survey(view.settings?.port, kind === 'thorough');
    if (kind === 'thorough' && (this.encryption.obstacle ?? this.error)) await this.encryption.check();
    if (nodeAddress.address) journal.noteAddress(nodeAddress.address);
    const saving = journal
      .save()
      .catch((error: unknown) => this.context.log.warn({}, `can't save the cluster network: ${messageOf(error)}`));
    try {
      const config = this.config();
      const wasUp = this.isUp;
      if (config) {
        this.isInstalled = true;
        if (kind !== 'change') await datapath.inspect(config, kind === 'thorough');
        await datapath.apply(config);
      } else datapath.pause();
      this.isUp = config !== undefined;
      // Create the Docker network before the first task needs it. If that fails, the task's `prepare` reports it.
      if (this.isUp && !wasUp && this.admission.isAdmitted) this.ensureDockerNetwork().catch(() => undefined);
      if (!view.settings && this.isInstalled && this.admission.isAdmitted) await this.tearDown();
    } finally {
      await Promise.all([saving, this.holdFloatingAddresses()]);
    }
  }

  /** A node takes part only once its network has been up, so that it can pass on what it gets. */
  private async holdFloatingAddresses(): Promise<void> {
    const { underlay } = this.nodeAddress;
    if (!underlay || !(this.isUp || this.floating.fact)) return;
    await this.floating.apply(this.view, underlay, !this.isUp || this.probes.isIsolated || !this.hasEngine());
  }

  private hasEngine(): boolean {
    try {
      return Boolean(this.context.docker());
    } catch {
      return false;
    }
  }

  /** Returns undefined if the kernel must not be touched. */
  private config(): DatapathConfig | undefined {
    const { settings } = this.view;
    const { underlay } = this.nodeAddress;
    const { address } = this.journal;
    const { isAdmitted, isHostFit } = this.admission;
    if (!settings || !underlay || !address || !isHostFit || this.obstacle()) return undefined;
    // The engine can't confirm this network namespace while it is down, but a tunnel from an earlier run proves it too.
    const isOurs = underlay.links.some(
      (link) => link.ifname === TUNNEL && link.address === macOf(TUNNEL, settings.subnet),
    );
    return (isAdmitted && !this.verdict.isAwaited) || (this.isInstalled && isOurs)
      ? { settings, underlay, address }
      : undefined;
  }

  private async tearDown(): Promise<void> {
    await this.dockerNetwork.settled();
    await this.floating.remove();
    try {
      await removeNetwork(this.context.docker(), this.context.owner);
    } finally {
      await this.datapath.remove();
      await removeIfEmpty(RUN_FOLDER);
    }
    this.isInstalled = false;
  }

  private async ensureDockerNetwork(): Promise<void> {
    const { settings } = this.view;
    // Docker may have recreated the bridge, which then lacks Berth's settings.
    if (settings && (await this.dockerNetwork.ensure(settings))) this.requestSync('check');
  }

  /**
   * Waits until the network is up and the manager has sent the task's endpoint. A start also waits until the kernel's
   * rules include the task, or its first packets would be dropped.
   */
  private async waitUntilKnown(
    { id, network }: Assignment,
    isStart: boolean,
    signal: AbortSignal,
  ): Promise<NetworkSettings> {
    const { clock } = this.context;
    const deadlineMs = clock.monotonicMs() + PREPARE_WAIT_MS;
    for (;;) {
      const { settings, endpoints } = this.view;
      const isKnown = endpoints.get(id)?.address === network?.address && !(isStart && this.unapplied.has(id));
      if (settings && isKnown && this.isUp && this.admission.isAdmitted) return settings;
      const cause = this.obstacle() ?? this.error;
      const leftMs = deadlineMs - clock.monotonicMs();
      if (cause || leftMs <= 0 || signal.aborted || this.stopping.signal.aborted)
        throw new EngineError('transient', `waiting for the cluster network${cause ? `: ${cause}` : ''}`);
      this.burst.flush();
      await pause(clock, leftMs, this.stopping.signal, once(this.syncs, 'done', { signal }));
    }
  }
}
