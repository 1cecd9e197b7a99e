import { z } from 'zod';
import type { Assignment } from '../../../shared/model/task.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import { binDirsOf, missingPlugin, type Network, readNetworks } from '../../config/cni-networks.ts';
import { EngineError } from '../../docker/engine.ts';
import { HostFiles } from '../../util/host-files.ts';
import type { HostContext } from '../context.ts';
import { Holdings } from '../holdings.ts';
import { Preparations } from '../preparations.ts';
import type { TaskHook } from '../task-hook.ts';
import { Attachment, addAll, chooseVersion, deleteAll } from './chain.ts';
import { examineForwarding } from './forwarding.ts';
import { type Holder, Holders } from './holder.ts';
import { isAnyRunning, PLUGIN_TIMEOUT_MS } from './invoke.ts';
import { addressesOf, writeNames } from './names.ts';

const PREFIX = 'cni/';
const STRAY_POLL_MS = 250;

/** A task's entry is saved before its holder is made, and removed after that is gone. */
const Entry = z.object({
  attachment: Attachment.optional(),
  /** Of the holder's run that has the attachment's namespace. */
  startedAt: z.string().optional(),
  isReady: z.boolean().optional(),
});
type Entry = z.infer<typeof Entry>;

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

class Cni implements TaskHook {
  private readonly context: HostContext;
  private readonly holdings: Holdings<Entry>;
  private readonly holders: Holders;
  /** Each gives the holder's id. */
  private readonly preparations: Preparations<string>;
  /** The tasks for which the agent's last run may have left a plugin running. */
  private readonly interrupted: Set<string>;
  private readonly stopping = new AbortController();

  constructor(context: HostContext, holdings: Holdings<Entry>) {
    this.context = context;
    this.holdings = holdings;
    this.holders = new Holders(context);
    this.preparations = new Preparations(context.clock);
    this.interrupted = new Set([...holdings.all].filter(([, { isReady }]) => !isReady).map(([id]) => id));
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
    return [...this.preparations.taskIds(), ...this.holdings.all.keys()];
  }

  async release(taskId: string): Promise<void> {
    await this.preparations.finish(taskId);
    await this.detach(taskId);
    await this.holders.remove(taskId);
    await this.save(taskId, undefined);
  }

  async leave(): Promise<void> {
    // Another agent on this engine may still use it.
    await this.holders.removeImage().catch((error: unknown) => this.context.log.debug({}, messageOf(error)));
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.holdings.settled();
  }

  private async attach(task: Assignment, name: string): Promise<string> {
    const { log, config } = this.context;
    const entry = this.holdings.all.get(task.id);
    const running = await this.holders.find(task.id);
    if (entry?.isReady && hasNamespace(running, entry)) return running.Id;

    await this.detach(task.id);
    const binDirs = binDirsOf(config().cni);
    const network = await this.findNetwork(name, binDirs);
    if (!entry) await this.save(task.id, {});
    const holder = await this.holders.start(task);
    await this.holders.removeStranded(task, holder);
    const startedAt = holder.State.StartedAt;
    const capabilityArgs = capabilityArgsOf(task);
    const fresh = {
      network,
      binDirs,
      containerId: holder.Id,
      netns: holder.NetworkSettings.SandboxKey,
      args: `IgnoreUnknown=1;BERTH_STACK=${task.stack};BERTH_SERVICE=${task.service};BERTH_SLOT=${task.slot};BERTH_TASK=${task.id}`,
      capabilityArgs,
      added: 0,
      deleted: 0,
    };
    const attachment = await addAll(fresh, (next) => this.save(task.id, { attachment: next, startedAt })).catch(
      async (error: unknown) => {
        // The next try may be a minute away. If this fails too, that try or the release goes on with it.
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
    const entry = this.holdings.all.get(taskId);
    if (!entry?.attachment) return;
    const { attachment, startedAt } = entry;
    await this.outwaitStrays(taskId, attachment.containerId);
    const netns = hasNamespace(await this.holders.find(taskId), entry) ? attachment.netns : '';
    // Also when it was never ready: with a full disk, each try would repeat a DEL that it can't note.
    await this.save(taskId, { attachment, startedAt });
    await deleteAll(
      { ...attachment, netns },
      (next) => this.save(taskId, { attachment: next, startedAt }),
      this.context.log,
    );
    await this.save(taskId, {});
  }

  private async outwaitStrays(taskId: string, containerId: string): Promise<void> {
    const { clock } = this.context;
    const { signal } = this.stopping;
    const deadlineMs = clock.monotonicMs() + PLUGIN_TIMEOUT_MS;
    while (this.interrupted.has(taskId) && clock.monotonicMs() < deadlineMs && (await isAnyRunning(containerId))) {
      await pause(clock, STRAY_POLL_MS, signal);
      signal.throwIfAborted();
    }
    this.interrupted.delete(taskId);
  }

  /** The first of that name that the fingerprint would offer. */
  private async findNetwork(name: string, binDirs: string[]): Promise<Network> {
    const files = new HostFiles('/');
    const troubles: string[] = [];
    const networks = await readNetworks(files, this.context.config().cni, (trouble) => troubles.push(trouble));
    for (const network of [...networks.values()].filter((each) => each.name === name)) {
      const missing = await missingPlugin(files, network, binDirs);
      if (!missing) return { name, plugins: network.plugins, cniVersion: await chooseVersion(network, binDirs) };
      troubles.unshift(`its plugin ${missing} is in none of ${binDirs.join(', ')}`);
    }
    throw new EngineError('refused', [`the node has no CNI network ${name}`, ...troubles.slice(0, 1)].join('; '));
  }

  private async save(taskId: string, entry: Entry | undefined): Promise<void> {
    this.stopping.signal.throwIfAborted();
    await this.holdings.save(taskId, entry);
  }
}

/** Those that tasks are on, as they were when the tasks joined. */
export async function networksInUse(state: HostContext['state']): Promise<Network[]> {
  const { all } = await Holdings.open(state, 'cni.json', Entry);
  const networks = [...all.values()].flatMap(({ attachment }) => attachment?.network ?? []);
  return [...new Map(networks.map((network) => [network.name, network])).values()];
}

export async function openCni(context: HostContext): Promise<TaskHook> {
  return new Cni(context, await Holdings.open(context.state, 'cni.json', Entry));
}
