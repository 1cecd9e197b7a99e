import { Readable } from 'node:stream';

import type Docker from 'dockerode';
import type { Assignment } from '../../../shared/model/task.ts';
import { containerName, EngineError } from '../../docker/engine.ts';
import { ApiError } from '../../docker/errors.ts';
import { isOwnedBy, ownerLabels } from '../../docker/labels.ts';
import type { HostContext } from '../context.ts';
import { ARCHITECTURES, pauseProgram } from './pause.ts';

/** The image's registry can't exist, so the image is never pulled from anywhere. */
const IMAGE = 'berth.invalid/holder:1';
const HOLDS_LABEL = 'berth.holds';

export type Holder = Docker.ContainerInspectInfo;

function nameOf(taskId: string): string {
  return `berth-net.${taskId}`;
}

/**
 * Manages holders. Like Kubernetes' pause container, a holder does nothing but keep a task's network namespace, so that
 * CNI plugins can set it up before the task's own container starts, and it outlasts that container's restarts.
 */
export class Holders {
  private readonly context: Pick<HostContext, 'docker' | 'owner'>;
  private importing: Promise<void> | undefined;

  constructor(context: Holders['context']) {
    this.context = context;
  }

  async find(taskId: string): Promise<Holder | undefined> {
    const found = await this.inspect(nameOf(taskId));
    return found?.Config.Labels[HOLDS_LABEL] === taskId ? found : undefined;
  }

  /** Starts the task's holder. An existing one is reused, because the task's container refers to it by id. */
  async start(task: Assignment): Promise<Holder> {
    try {
      const id = (await this.find(task.id))?.Id ?? (await this.create(task));
      await this.context.docker().startContainer(id);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      throw new EngineError(
        error.status === 400 ? 'refused' : 'transient',
        `can't start the container that holds its network: ${error.message}`,
      );
    }
    const holder = await this.find(task.id);
    if (!holder?.State.Running) throw new Error('the container that holds its network has stopped');
    return holder;
  }

  /**
   * Removes the task's container, and throws, if it was created with an earlier holder. Once that holder has been
   * removed, as by `docker container prune`, the container can never start again.
   */
  async removeStranded(task: Assignment, holder: Holder): Promise<void> {
    const own = await this.inspect(containerName(task));
    if (!own || own.HostConfig.NetworkMode === `container:${holder.Id}`) return;
    await this.context.docker().removeContainer(own.Id);
    throw new EngineError('transient', 'the container that held its network was removed');
  }

  async remove(taskId: string): Promise<void> {
    const holder = await this.find(taskId);
    if (holder) await this.context.docker().removeContainer(holder.Id, { force: true });
  }

  async removeImage(): Promise<void> {
    await this.context.docker().removeImage(IMAGE);
  }

  private async inspect(name: string): Promise<Holder | undefined> {
    const { docker, owner } = this.context;
    const found = await docker().inspectContainer(name);
    return isOwnedBy(found?.Config.Labels, owner) ? found : undefined;
  }

  /**
   * The task's host name, hosts and resolvers are set here, because the engine gives its container those of the holder.
   */
  private async create({ id, container: { settings = {} } }: Assignment): Promise<string> {
    this.importing ??= this.importImage().finally(() => {
      this.importing = undefined;
    });
    await this.importing;
    const body = {
      Image: IMAGE,
      Cmd: ['/pause'],
      User: '65534:65534',
      Hostname: settings.hostname,
      Domainname: settings.domainname,
      Labels: { ...ownerLabels(this.context.owner), [HOLDS_LABEL]: id },
      // As process 1, the program ignores SIGTERM, which would hold up the engine's shutdown.
      StopSignal: 'SIGKILL',
      HostConfig: {
        NetworkMode: 'none',
        Dns: settings.dns,
        DnsSearch: settings.dnsSearch,
        DnsOptions: settings.dnsOptions,
        ExtraHosts: settings.extraHosts,
        ReadonlyRootfs: true,
        CapDrop: ['ALL'],
        LogConfig: { Type: 'none' },
      },
    };
    return (await this.context.docker().createContainer({ name: nameOf(id) }, body)).Id;
  }

  private async importImage(): Promise<void> {
    const docker = this.context.docker();
    if (await docker.inspectImage(IMAGE)) return;
    const { Arch: arch } = await docker.version();
    const program = pauseProgram(arch);
    if (!program)
      throw new EngineError('refused', `CNI networks need an engine for ${ARCHITECTURES.join(', ')}, not ${arch}`);
    const archive = (await import('tar-stream')).pack();
    archive.entry({ name: 'pause', mode: 0o555 }, program);
    archive.finalize();
    await docker.importImage(IMAGE, Readable.from(archive));
  }
}
