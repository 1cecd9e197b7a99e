import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';

import type { DockerClient } from '../../docker/client.ts';
import { hasStatus } from '../../docker/errors.ts';
import { nameOf } from '../../docker/views.ts';
import type { HostContext } from '../context.ts';

const OWNER_LABEL = 'berth.helper';
const NAME_LABEL = 'berth.helper-name';
/** Two blocks of zeros are a tar file with nothing in it. */
const EMPTY_TAR_BYTES = 1024;

export const MOUNT_PATH = '/volume';
export const HELPER_PREFIX = 'berth-volume-helper-';

/** Creates an image with labels and no files. No label may hold a space or a quote. */
export async function createEmptyImage(api: DockerClient, name: string, labels: Record<string, string>): Promise<void> {
  await api.importImage(name, Readable.from([Buffer.alloc(EMPTY_TAR_BYTES)]), labels);
}

/** URL encoding leaves single quotes, and Docker reads the labels of an import as a Dockerfile's lines. */
export function asLabel(urlEncoded: string): string {
  return urlEncoded.replaceAll("'", '%27');
}

/** For `catch`: a conflict means that another sweep is removing the same thing. */
function unlessConflict(error: unknown): void {
  if (!hasStatus(error, 409)) throw error;
}

/**
 * Manages helper containers, which mount a volume, are made from an empty image, and are never started. Through a
 * helper, the engine reads or writes the volume for an agent that is not root. A helper also keeps `docker volume
 * prune` off its volume.
 */
export class HelperContainers {
  private readonly context: HostContext;
  private readonly inUse = new Set<string>();
  private readonly owner: string;

  constructor(context: HostContext) {
    this.context = context;
    this.owner = `${context.owner.clusterId}/${context.owner.nodeName}`;
  }

  /**
   * Runs `use` with a helper that mounts the volume. Check first that the volume exists, or the engine will create it.
   */
  async with<Result>(volume: string, access: 'read' | 'write', use: (id: string) => Promise<Result>): Promise<Result> {
    const api = this.context.docker();
    const name = `${HELPER_PREFIX}${randomUUID()}`;
    this.inUse.add(name);
    try {
      await createEmptyImage(api, name, { [OWNER_LABEL]: this.owner, [NAME_LABEL]: name });
      const mount = {
        Type: 'volume',
        Source: volume,
        Target: MOUNT_PATH,
        ReadOnly: access === 'read',
        VolumeOptions: { NoCopy: true },
      };
      const body = { Image: name, Cmd: ['never-started'], HostConfig: { NetworkMode: 'none', Mounts: [mount] } };
      const { Id } = await api.createContainer({ name }, body);
      return await use(Id);
    } finally {
      this.inUse.delete(name);
      await this.sweep().catch((error: unknown) =>
        this.context.log.debug({ err: error }, "can't remove a helper container now"),
      );
    }
  }

  /** Removes this node's helpers and their images that are not in use, including any that a crash left. */
  async sweep(): Promise<void> {
    const api = this.context.docker();
    const filters = { label: [`${OWNER_LABEL}=${this.owner}`] };
    for (const info of await api.listContainers(filters)) {
      const name = nameOf(info);
      if (info.Labels[NAME_LABEL] === name && !this.inUse.has(name))
        await api.removeContainer(info.Id).catch(unlessConflict);
    }
    const images = await api.listImages({ filters });
    for (const { Id, Labels } of images)
      if (!this.inUse.has(Labels[NAME_LABEL] ?? '')) await api.removeImage(Id).catch(unlessConflict);
  }
}
