import { z } from 'zod';
import type { Assignment } from '../../../shared/model/task.ts';
import { every } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { pause } from '../../../shared/util/wait.ts';
import { binDirsOf, missingPlugin, type Network, readNetworks } from '../../config/cni-networks.ts';
import { EngineError } from '../../docker/engine.ts';
import { HostFiles } from '../../util/host-files.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import { Preparations } from '../preparations.ts';
import type { TaskHook } from '../task-hook.ts';
import { Attachment, addAll, chooseVersion, deleteAgain, deleteAll } from './chain.ts';
import { addressesOf, writeNames } from './etc-files.ts';
import { examineForwarding } from './forwarding.ts';
import { type Holder, Holders } from './holder.ts';
import { isAnyRunning, PLUGIN_TIMEOUT_MS } from './invoke.ts';
import { dropNamespace, keepNamespace, keptNamespace } from './namespace.ts';

const PREFIX = 'cni/';
const ORPHAN_POLL_MS = 250;
/** A skipped DEL is tried for about a week. Some plugins can never succeed once the namespace is gone. */
const RETRY = { intervalMs: 10 * 60_000, maxTries: 1000 };

/**
 * A task's entry in cni.json. It is saved before the task's pause container is created, and removed after that is gone.
 */
const Entry = z.object({
  attachment: Attachment.optional(),
  /** The start time of the pause container's run whose namespace was attached. */
  startedAt: z.string().optional(),
  isReady: z.boolean().optional(),
});
type Entry = z.infer<typeof Entry>;

/** An entry in cni-skipped.json: a DEL that was skipped so that its task could end, and is to be run again. */
const Skipped = z.object({ attachment: Attachment, index: z.int(), type: z.string(), tries: z.int() });

function hasNamespace(holder: Holder | undefined, { startedAt }: Entry): holder is Holder {
  return holder?.State.Running === true && holder.State.StartedAt === startedAt;
}

function capabilityArgsOf({ container: { ports = [], settings = {} } }: Assignment): Record<string, unknown> {
  const portMappings = ports
    .filter(({ published }) => published)
    .map(({ published, target, protocol, hostIp }) => ({
      hostPort: published,
      containerPort: target,
      protocol,
      hostIP: hostIp,
    }));
  return { portMappings: portMappings.length > 0 ? portMappings : undefined, mac: settings.macAddress };
}

/**
 * The task hook for `network_mode: cni/NAME`. It starts a pause container to hold a network namespace, runs the
 * network's plugins on that namespace, and has the task's container join it.
 */
class CniHook implements TaskHook {
  private readonly context: HostContext;
  private readonly entries: PersistentMap<Entry>;
  private readonly skipped: PersistentMap<z.infer<typeof Skipped>>;
  /** Held, by network name, while a skipped DEL runs. An ADD waits for it, as it may be given the same address. */
  private readonly retrying = new KeyedMutex();
  private readonly holders: Holders;
  /** Each preparation resolves with the id of the task's pause container. */
  private readonly preparations: Preparations<string>;
  /** The tasks for which the previous agent process may have left a plugin running. */
  private readonly interrupted: Set<string>;
  private readonly stopping = new AbortController();

  constructor(context: HostContext, entries: PersistentMap<Entry>, skipped: CniHook['skipped']) {
    this.context = context;
    this.entries = entries;
    this.skipped = skipped;
    this.holders = new Holders(context);
    this.preparations = new Preparations(context.clock);
    this.interrupted = new Set([...entries.all].filter(([, { isReady }]) => !isReady).map(([id]) => id));
    const cancel = every(context.clock, RETRY.intervalMs, () => void this.retrySkipped());
    this.stopping.signal.addEventListener('abort', cancel);
  }

  engineFound(): void {
    void this.retrySkipped();
  }

  async prepare(task: Assignment, signal: AbortSignal): Promise<Assignment> {
    const { networkMode } = task.container;
    if (!networkMode?.startsWith(PREFIX)) return task;
    const name = networkMode.slice(PREFIX.length);
    const id = await this.preparations.run(task.id, `the plugins of the CNI network ${name}`, signal, () =>
      this.attach(task, name),
    );
    return { ...task, container: { ...task.container, networkMode: `container:${id}` } };
  }

  held(): Iterable<string> {
    return [...this.preparations.taskIds(), ...this.entries.all.keys()];
  }

  async release(taskId: string): Promise<void> {
    await this.preparations.finish(taskId);
    await this.detach(taskId);
    await dropNamespace(taskId);
    await this.holders.remove(taskId);
    await this.save(taskId, undefined);
  }

  async leave(): Promise<void> {
    await this.retrySkipped();
    // Removing the image may fail, because another agent on this engine may still use it.
    await this.holders.removeImage().catch((error: unknown) => this.context.log.debug({}, messageOf(error)));
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([this.entries.settled(), this.skipped.settled()]);
  }

  private async retrySkipped(): Promise<void> {
    for (const [key, { attachment }] of this.skipped.all)
      await this.retrying
        .take(attachment.network.name, () => this.retry(key))
        .catch((error: unknown) => this.context.log.warn({}, messageOf(error)));
  }

  private async retry(key: string): Promise<void> {
    const entry = this.skipped.all.get(key);
    if (!entry || this.stopping.signal.aborted || this.mayBeReused(entry.attachment)) return;
    const next = await deleteAgain(entry.attachment, entry.index, entry.type).catch((error: unknown) => {
      if (entry.tries + 1 < RETRY.maxTries) return { ...entry, tries: entry.tries + 1 };
      return void this.context.log.warn({}, `${messageOf(error)}; giving up`);
    });
    if (!this.stopping.signal.aborted) await this.skipped.save(key, next);
  }

  /**
   * Whether a late DEL could hit a task. Plugins find their rules by the container's id or, as `firewall` does, by its
   * address. A task that is being prepared may be given any address.
   */
  private mayBeReused({ containerId, result }: Attachment): boolean {
    if ([...this.preparations.taskIds()].length > 0) return true;
    const addresses = addressesOf(result ?? {});
    return [...this.entries.all.values()].some(
      ({ attachment }) =>
        attachment?.containerId === containerId ||
        addressesOf(attachment?.result ?? {}).some((address) => addresses.includes(address)),
    );
  }

  private async attach(task: Assignment, name: string): Promise<string> {
    const { log, config } = this.context;
    const entry = this.entries.all.get(task.id);
    const running = await this.holders.find(task.id);
    if (entry?.isReady && hasNamespace(running, entry)) return running.Id;

    await this.retrying.take(name, async () => undefined);
    await this.detach(task.id);
    const binDirs = binDirsOf(config().cni);
    const network = await this.findNetwork(name, binDirs);
    if (!entry) await this.save(task.id, {});
    const holder = await this.holders.start(task);
    await this.holders.removeStranded(task, holder);
    await keepNamespace(task.id, holder.NetworkSettings.SandboxKey).catch((error: unknown) =>
      log.warn({ task: task.id }, `a restart of Docker may leave its network's rules behind: ${messageOf(error)}`),
    );
    const startedAt = holder.State.StartedAt;
    const capabilityArgs = capabilityArgsOf(task);
    const fresh = {
      network,
      binDirs,
      containerId: holder.Id,
      netns: holder.NetworkSettings.SandboxKey,
      args: `IgnoreUnknown=1;BERTH_STACK=${task.stack};BERTH_SERVICE=${task.service};BERTH_SLOT=${task.slot};BERTH_TASK=${task.id};BERTH_REPLICA=${task.service}.${task.slot}`,
      capabilityArgs,
      added: 0,
      deleted: 0,
    };
    const attachment = await addAll(fresh, (next) => this.save(task.id, { attachment: next, startedAt })).catch(
      async (error: unknown) => {
        // Undo now, because the next attempt may be a minute away. If this fails too, that attempt or `release`
        // finishes it.
        await this.detach(task.id).catch((second: unknown) => log.warn({ task: task.id }, messageOf(second)));
        throw error;
      },
    );
    await writeNames(holder, attachment.result, task.container.settings);
    await this.save(task.id, { attachment, startedAt, isReady: true });
    log.info({ task: task.id, addresses: addressesOf(attachment.result) }, `joined the CNI network ${name}`);
    if (capabilityArgs.portMappings && !network.plugins.some(({ capabilities }) => capabilities?.portMappings))
      log.warn({ task: task.id }, `its ports are not published: no plugin of ${name} has the capability portMappings`);
    for (const { problem, remedy } of await examineForwarding([network]))
      log.warn({ task: task.id }, `${problem}; ${remedy}`);
    return holder.Id;
  }

  private async detach(taskId: string): Promise<void> {
    const entry = this.entries.all.get(taskId);
    if (!entry?.attachment) return;
    const { attachment, startedAt } = entry;
    await this.awaitOrphanedPlugins(taskId, attachment.containerId);
    const isHeld = hasNamespace(await this.holders.find(taskId), entry);
    const netns = isHeld ? attachment.netns : ((await keptNamespace(taskId)) ?? '');
    // Saved even if the entry was never ready. On a full disk this fails first, so that each attempt doesn't repeat a
    // DEL that it can't record.
    await this.save(taskId, { attachment, startedAt });
    await deleteAll(
      { ...attachment, netns },
      (next) => this.save(taskId, { attachment: next, startedAt }),
      (index, type) =>
        this.skipped.save(`${taskId} ${startedAt} ${index} ${type}`, { attachment, index, type, tries: 0 }),
      this.context.log,
    );
    await this.save(taskId, {});
  }

  /**
   * Waits for plugins that the previous agent process started for this task, so that DEL doesn't race with their ADD.
   */
  private async awaitOrphanedPlugins(taskId: string, containerId: string): Promise<void> {
    const { clock } = this.context;
    const { signal } = this.stopping;
    const deadlineMs = clock.monotonicMs() + PLUGIN_TIMEOUT_MS;
    while (this.interrupted.has(taskId) && clock.monotonicMs() < deadlineMs && (await isAnyRunning(containerId))) {
      await pause(clock, ORPHAN_POLL_MS, signal);
      signal.throwIfAborted();
    }
    this.interrupted.delete(taskId);
  }

  /** Finds the first network of that name whose plugins are all installed, as the fingerprint does. */
  private async findNetwork(name: string, binDirs: string[]): Promise<Network> {
    const files = new HostFiles('/');
    const problems: string[] = [];
    const networks = await readNetworks(files, this.context.config().cni, (problem) => problems.push(problem));
    for (const network of [...networks.values()].filter((each) => each.name === name)) {
      const missing = await missingPlugin(files, network, binDirs);
      if (!missing) return { name, plugins: network.plugins, cniVersion: await chooseVersion(network, binDirs) };
      problems.unshift(`its plugin ${missing} is in none of ${binDirs.join(', ')}`);
    }
    throw new EngineError('refused', [`the node has no CNI network ${name}`, ...problems.slice(0, 1)].join('; '));
  }

  private async save(taskId: string, entry: Entry | undefined): Promise<void> {
    this.stopping.signal.throwIfAborted();
    await this.entries.save(taskId, entry);
  }
}

/** The CNI networks that tasks are attached to, as they were defined when the tasks joined. */
export async function networksInUse(state: HostContext['state']): Promise<Network[]> {
  const { all } = await PersistentMap.open(state, 'cni.json', Entry);
  const networks = [...all.values()].flatMap(({ attachment }) => attachment?.network ?? []);
  return [...new Map(networks.map((network) => [network.name, network])).values()];
}

export async function openCni(context: HostContext): Promise<TaskHook> {
  const skipped = await PersistentMap.open(context.state, 'cni-skipped.json', Skipped);
  return new CniHook(context, await PersistentMap.open(context.state, 'cni.json', Entry), skipped);
}
