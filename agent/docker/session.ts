import { stat } from 'node:fs/promises';
import type Docker from 'dockerode';
import { type EngineNeed, engineNeedsOf, isOlder } from '../../shared/model/engine-needs.ts';
import type { NetworkAttachment } from '../../shared/model/network.ts';
import type { Hook } from '../../shared/model/settings.ts';
import type { Assignment } from '../../shared/model/task.ts';
import type { Copy, ExecCommand } from '../../shared/protocol/exec.ts';
import type { LogLine } from '../../shared/protocol/messages.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { hasCode } from '../../shared/util/fs.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { DockerClient } from './client.ts';
import { copyFiles } from './copy.ts';
import { createRequest } from './create-request.ts';
import { endpointOf, networkRequest } from './endpoints.ts';
import {
  type ContainerView,
  containerName,
  DEFAULT_GRACE_MS,
  EngineError,
  type EngineFacts,
  type EngineSession,
  type HookResult,
  type LogQuery,
  type Neighbour,
  type NetworkView,
  networksOf,
  type Owner,
  type RunningCommand,
} from './engine.ts';
import {
  ApiError,
  explainContainerError,
  explainNetworkError,
  explainPullError,
  hasStatus,
  missingBindPath,
} from './errors.ts';
import { execIn, runHook } from './exec.ts';
import { describe } from './facts.ts';
import { imageOf } from './image.ts';
import { hasImage, Puller } from './images.ts';
import { ownerFilter } from './labels.ts';
import { justAfter, logLines } from './output.ts';
import { findOwn, takeContainerName } from './own-containers.ts';
import { redact } from './redact.ts';
import { networkViewOf, sharedContainerIds, summaryOf } from './views.ts';

/**
 * For creating, starting and removing a container. Creating copies the image's files into new volumes, which takes
 * minutes on an SD card.
 */
const SLOW_CHANGE = { timeoutMs: 300_000 };
const SHORT_ID_LENGTH = 12;
const KILL_TIMEOUT_MS = 30_000;

/** An EngineSession on a real Docker engine. */
export class DockerSession implements EngineSession {
  readonly facts: EngineFacts;
  private readonly version: Docker.DockerVersion;
  readonly api: DockerClient;
  private readonly owner: Owner;
  private readonly puller: Puller;
  private readonly clock: Clock;
  /**
   * Keeps renames and removals of one `container_name` apart: the engine fails to rename a container that it is
   * removing.
   */
  private readonly nameMutex = new KeyedMutex();

  constructor(
    api: DockerClient,
    owner: Owner,
    engine: { facts: EngineFacts; version: Docker.DockerVersion },
    clock: Clock,
  ) {
    this.api = api;
    this.owner = owner;
    this.facts = engine.facts;
    this.version = engine.version;
    this.clock = clock;
    this.puller = new Puller(() => api, clock);
  }

  ping(kind?: 'routine'): Promise<void> {
    return this.api.ping(kind);
  }

  async describe(): Promise<EngineFacts> {
    return (await describe(this.api, this.version, this.owner)).facts;
  }

  async listContainers(): Promise<ContainerView[]> {
    const all = await this.api.listContainers({ label: ownerFilter(this.owner) });
    return all.flatMap((info) => summaryOf(info, this.owner));
  }

  inspect(name: string): Promise<ContainerView | undefined> {
    return findOwn(this.api, name, this.owner);
  }

  async findNeighbour(name: string): Promise<Neighbour | undefined> {
    const info = await this.api.inspectContainer(name);
    // The engine also matches the start of an id, which a short name such as `db` can be by chance.
    if (!info || (info.Name !== `/${name}` && name.length < SHORT_ID_LENGTH)) return undefined;
    return { id: info.Id, isRunning: info.State.Running && !info.State.Restarting, startedAt: info.State.StartedAt };
  }

  async create(task: Assignment): Promise<ContainerView> {
    const name = containerName(task);
    try {
      await this.checkBeforeCreate(task);
      const image = await this.api.inspectImage(imageOf(task));
      const body = createRequest(task, this.owner, this.apiVersion(), image?.Config?.Labels ?? {});
      const { Id: id, Warnings } = await this.api.createContainer(
        { name, platform: task.container.platform },
        body,
        SLOW_CHANGE,
      );
      const skipped = this.unmetNeeds(task).map(
        ({ key, docker }) => `${key} is not applied: it needs Docker ${docker}`,
      );
      return {
        id,
        name,
        taskId: task.id,
        status: 'created',
        ports: [],
        networks: Object.keys(body.NetworkingConfig.EndpointsConfig),
        borrowed: sharedContainerIds(body.HostConfig),
        warnings: [...skipped, ...(Warnings ?? []).map((warning) => redact(warning, task.container))],
      };
    } catch (error) {
      throw explainContainerError(error, task, 'create');
    }
  }

  async start(task: Assignment, { id, networks }: ContainerView, rejoin: boolean): Promise<void> {
    try {
      const givenName = task.container.settings?.containerName;
      if (givenName) await this.nameMutex.take(givenName, () => takeContainerName(this.api, id, givenName, this.owner));
      for (const network of networksOf(task)) {
        if (networks.includes(network.name)) {
          if (!rejoin) continue;
          await this.api.disconnectNetwork(network.name, id);
        }
        await this.api.connectNetwork(network.name, id, endpointOf(network, task, this.apiVersion()));
      }
      await this.api.startContainer(id, SLOW_CHANGE);
    } catch (error) {
      throw explainContainerError(error, task, 'start');
    }
  }

  async stop({ id, stopGraceMs = DEFAULT_GRACE_MS }: ContainerView): Promise<void> {
    await this.api.stopContainer(id, { timeoutMs: stopGraceMs + KILL_TIMEOUT_MS });
  }

  async remove({ id, name, givenName }: ContainerView): Promise<void> {
    await this.nameMutex.take(givenName ?? name, () => this.api.removeContainer(id, SLOW_CHANGE));
  }

  async hasImage(image: string, platform?: string): Promise<boolean> {
    try {
      return await hasImage(this.api, image, `${this.facts.os}/${this.facts.arch}`, platform);
    } catch (error) {
      throw error instanceof ApiError ? explainPullError(image, error.message) : error;
    }
  }

  pull(image: string, signal: AbortSignal, platform?: string): Promise<void> {
    return this.puller.pull(image, signal, platform);
  }

  async listNetworks(): Promise<NetworkView[]> {
    const all = await this.api.listNetworks();
    return all.map((info) => networkViewOf(info, this.owner));
  }

  async ensureNetwork(wanted: NetworkAttachment, stack: string): Promise<NetworkView> {
    const { name, external, driver = 'bridge' } = wanted;
    // Search the list, because an inspection by name would also match the start of another network's id.
    const found = (await this.listNetworks()).find((network) => network.name === name);
    if (found) return found;
    if (external) {
      const wayOut = `"berth network create ${name}" makes one for the whole cluster`;
      throw new EngineError('refused', `external network ${name} does not exist on the node; ${wayOut}`);
    }
    const body = networkRequest(wanted, stack, this.owner);
    try {
      const id = await this.api.createNetwork(body);
      return { id, name, isOurs: true };
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      throw new EngineError(
        error.status === 409 ? 'transient' : 'refused',
        `can't create network ${name}: ${explainNetworkError(error.message, driver)}`,
      );
    }
  }

  async removeNetwork({ id }: NetworkView): Promise<void> {
    await this.api.removeNetwork(id);
  }

  async *logs(containerId: string, { follow, tail, after }: LogQuery, signal: AbortSignal): AsyncGenerator<LogLine[]> {
    const query = { follow, tail, since: after && justAfter(after) };
    try {
      const hasTerminal = (await this.api.inspectContainer(containerId))?.Config.Tty;
      yield* logLines(await this.api.logs(containerId, query, signal), hasTerminal);
    } catch (error) {
      // 409: the container is being removed.
      if (hasStatus(error, 404, 409)) return;
      if (error instanceof ApiError && /does not support reading/.test(error.message)) {
        throw new EngineError('refused', 'its logging driver keeps no log that the engine can read back');
      }
      throw hasCode(error, 'ECONNRESET') ? new EngineError('transient', 'the engine closed the log') : error;
    }
  }

  exec(containerId: string, command: ExecCommand, signal: AbortSignal): Promise<RunningCommand> {
    return execIn({ api: this.api, clock: this.clock }, containerId, command, signal);
  }

  copy(containerId: string, copy: Copy, signal: AbortSignal): Promise<RunningCommand> {
    return copyFiles(this.api, containerId, copy, signal);
  }

  runHook(containerId: string, hook: Hook, timeoutMs: number): Promise<HookResult | undefined> {
    return runHook({ api: this.api, clock: this.clock }, containerId, hook, timeoutMs);
  }

  private apiVersion(): string {
    return this.api.apiVersion ?? this.version.ApiVersion;
  }

  private unmetNeeds({ container }: Assignment): EngineNeed[] {
    return engineNeedsOf(container).filter(({ api }) => isOlder(this.version.ApiVersion, api));
  }

  /** Refuses what the engine would silently accept, or would refuse with a message that quotes a secret. */
  private async checkBeforeCreate(task: Assignment): Promise<void> {
    const { mounts = [], environment = {} } = task.container;
    const unmet = this.unmetNeeds(task).find(({ isEssential }) => isEssential);
    if (unmet)
      throw new EngineError(
        'refused',
        `${unmet.key} needs Docker ${unmet.docker}, and the node has ${this.facts.version}`,
      );
    for (const [key, value] of Object.entries(environment)) {
      if (key === '' || `${key}${value}`.includes('\0')) {
        throw new EngineError('refused', `environment variable ${JSON.stringify(key)} has no name or holds a NUL byte`);
      }
    }
    for (const mount of mounts) {
      if (mount.type === 'volume' && mount.external && mount.source) {
        const found = await this.api.inspectVolume(mount.source);
        if (!found) throw new EngineError('refused', `external volume ${mount.source} does not exist on the node`);
      }
      // An SELinux label needs the `SOURCE:TARGET` form of bind, for which the engine would create a missing path.
      if (mount.type === 'bind' && mount.selinux && !mount.createHostPath) {
        await stat(mount.source).catch((error: unknown) => {
          if (hasCode(error, 'ENOENT')) throw new EngineError('refused', missingBindPath(mount.source));
        });
      }
    }
  }
}
