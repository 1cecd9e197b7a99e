import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { HostContext } from '../facilities/context.ts';
import { ApiError } from '../runtime/docker/api.ts';
import { listContainers } from '../runtime/docker/lookups.ts';
import { nameOf } from './engine-volumes.ts';

const OWNER_LABEL = 'berth.helper';
const NAME_LABEL = 'berth.helper-name';
/** Two blocks of zeros are a tar file with nothing in it. */
const EMPTY_TAR_BYTES = 1024;

export const MOUNT_PATH = '/volume';

/**
 * Containers that are made from an empty image and never started. Through one the engine reads or writes a volume for
 * an agent that is not root, and while it is there no `docker volume prune` takes the volume.
 */
export class Helpers {
  private readonly context: HostContext;
  private readonly inUse = new Set<string>();
  private readonly mark: string;

  constructor(context: HostContext) {
    this.context = context;
    this.mark = `${context.owner.clusterId}/${context.owner.nodeName}`;
  }

  /** The volume must exist: the engine would make it. */
  async with<Result>(volume: string, access: 'read' | 'write', use: (id: string) => Promise<Result>): Promise<Result> {
    const api = this.context.docker();
    const name = `berth-volume-helper-${randomUUID()}`;
    this.inUse.add(name);
    try {
      const changes = `LABEL ${OWNER_LABEL}=${this.mark} ${NAME_LABEL}=${name}`;
      const archive = Readable.from([Buffer.alloc(EMPTY_TAR_BYTES)]);
      const query = { fromSrc: '-', repo: name, changes };
      await text(await api.stream({ method: 'POST', path: '/images/create', query, archive }));
      const mount = {
        Type: 'volume',
        Source: volume,
        Target: MOUNT_PATH,
        ReadOnly: access === 'read',
        VolumeOptions: { NoCopy: true },
      };
      const body = { Image: name, Cmd: ['never-started'], HostConfig: { NetworkMode: 'none', Mounts: [mount] } };
      const { Id } = await api.call<{ Id: string }>({
        method: 'POST',
        path: '/containers/create',
        query: { name },
        body,
      });
      return await use(Id);
    } finally {
      this.inUse.delete(name);
      await this.sweep().catch((error: unknown) =>
        this.context.log.debug({ err: error }, 'a helper was left for later'),
      );
    }
  }

  /** Removes those that nothing here uses, which a crash may have left. */
  async sweep(): Promise<void> {
    const api = this.context.docker();
    const filters = { label: [`${OWNER_LABEL}=${this.mark}`] };
    const remove = (path: string): Promise<unknown> =>
      api.find({ method: 'DELETE', path }).catch((error: unknown) => {
        // Another sweep is at it.
        if (!(error instanceof ApiError && error.status === 409)) throw error;
      });
    for (const info of await listContainers(api, filters)) {
      const name = nameOf(info);
      if (info.Labels[NAME_LABEL] === name && !this.inUse.has(name)) await remove(`/containers/${info.Id}`);
    }
    const query = { filters: JSON.stringify(filters) };
    const images = await api.call<{ Id: string; Labels: Record<string, string> }[]>({
      method: 'GET',
      path: '/images/json',
      query,
    });
    for (const { Id, Labels } of images) if (!this.inUse.has(Labels[NAME_LABEL] ?? '')) await remove(`/images/${Id}`);
  }
}
