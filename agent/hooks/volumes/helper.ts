import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { ApiError, type DockerApi } from '../../docker/api.ts';
import { listContainers } from '../../docker/lookups.ts';
import type { HostContext } from '../context.ts';
import { nameOf } from './engine-volumes.ts';

const OWNER_LABEL = 'berth.helper';
const NAME_LABEL = 'berth.helper-name';
/** Two blocks of zeros are a tar file with nothing in it. */
const EMPTY_TAR_BYTES = 1024;

export const MOUNT_PATH = '/volume';
export const HELPER_PREFIX = 'berth-volume-helper-';

/** The labels' values must hold no space or quote. */
export async function createEmptyImage(api: DockerApi, name: string, labels: Record<string, string>): Promise<void> {
  const changes = ['LABEL', ...Object.entries(labels).map(([key, value]) => `${key}=${value}`)].join(' ');
  const archive = Readable.from([Buffer.alloc(EMPTY_TAR_BYTES)]);
  const query = { fromSrc: '-', repo: name, changes };
  await text(await api.stream({ method: 'POST', path: '/images/create', query, archive }));
}

/** `label` is KEY or KEY=VALUE. */
export function listLabelledImages(
  api: DockerApi,
  label: string,
): Promise<{ Id: string; Labels: Record<string, string> }[]> {
  return api.call({ method: 'GET', path: '/images/json', query: { filters: JSON.stringify({ label: [label] }) } });
}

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
    const name = `${HELPER_PREFIX}${randomUUID()}`;
    this.inUse.add(name);
    try {
      await createEmptyImage(api, name, { [OWNER_LABEL]: this.mark, [NAME_LABEL]: name });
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
    const label = `${OWNER_LABEL}=${this.mark}`;
    const remove = (path: string): Promise<unknown> =>
      api.find({ method: 'DELETE', path }).catch((error: unknown) => {
        // Another sweep is at it.
        if (!(error instanceof ApiError && error.status === 409)) throw error;
      });
    for (const info of await listContainers(api, { label: [label] })) {
      const name = nameOf(info);
      if (info.Labels[NAME_LABEL] === name && !this.inUse.has(name)) await remove(`/containers/${info.Id}`);
    }
    const images = await listLabelledImages(api, label);
    for (const { Id, Labels } of images) if (!this.inUse.has(Labels[NAME_LABEL] ?? '')) await remove(`/images/${Id}`);
  }
}
