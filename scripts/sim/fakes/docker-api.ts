import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type { DockerClient, Filters, VolumeInfo } from '../../../agent/docker/client.ts';
import { ApiError, unlessNotFound } from '../../../agent/docker/errors.ts';
import { imageName } from '../../../shared/model/writers.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { Container, FakeEngine } from './engine.ts';
import { type Attachment, DATABASE, type Folder, mountpointOf, type Storage } from './storage.ts';

/** The longest that a call takes, in simulated time. */
const CALL_MS = 10;
const ARCHIVE_MS = 2000;

type Labels = Record<string, string>;

/** What the fake knows of a container, whether a task's or a move's helper. */
interface Listed {
  id: string;
  name: string;
  status: string;
  image: string;
  labels: Labels;
  createdAtMs: number;
  /** Each start has another. */
  pid?: number;
  mounts: Attachment[];
}

/** Lets the simulator's checks see a volume just before it is deleted or overwritten. */
export interface VolumeListener {
  deleting(volume: string, folder: Folder): void;
  /** An archive is about to be unpacked into the folder. */
  filling(folder: Folder): void;
}

/** Runs `work` after a random delay of up to `mostMs`, and fails if the engine is down. */
export type Caller = <Result>(mostMs: number, work: () => Result) => Promise<Result>;

function listed({ task, view, labels, createdAtMs, mounts }: Container): Listed {
  return {
    id: view.id,
    name: view.name,
    status: view.status,
    image: task.container.image,
    labels,
    createdAtMs,
    pid: view.status === 'running' ? Number(view.startedAt) : 0,
    mounts,
  };
}

function mountsOf({ mounts }: Listed): object[] {
  return mounts.map(({ type, source, target, writes }) => ({
    ...(type === 'volume' ? { Name: source, Source: mountpointOf(source) } : { Source: source }),
    Destination: target,
    RW: writes,
  }));
}

function hasLabels(labels: Labels, { label = [] }: Filters): boolean {
  return label.every((filter) => {
    const [key = '', value] = filter.split('=');
    return key in labels && (value === undefined || labels[key] === value);
  });
}

function found<Thing>(thing: Thing | undefined): Thing {
  if (thing === undefined) throw new ApiError(404, 'not found');
  return thing;
}

/** Fakes the methods of DockerClient that the volume hook calls. An archive is a folder's rows, as JSON. */
export class FakeDockerApi {
  private readonly engine: FakeEngine;
  private readonly storage: Storage;
  private readonly listener: VolumeListener;
  private readonly helpers = new Map<string, Listed>();
  /** The labels of the empty images, by name. */
  private readonly images = new Map<string, Labels>();

  constructor(engine: FakeEngine, storage: Storage, listener: VolumeListener) {
    this.engine = engine;
    this.storage = storage;
    this.listener = listener;
  }

  /** The client's answers have only the fields that the volume hook reads. */
  client(later: Caller): DockerClient {
    const { storage, images, listener } = this;
    const call = <Result>(work: () => Result): Promise<Result> => later(CALL_MS, work);
    const ifThere = <Result>(work: () => Result): Promise<Result | undefined> => call(work).catch(unlessNotFound);
    const client = {
      freezeLocks: new KeyedMutex(),
      info: () => call(() => ({ Name: 'a machine other than the one that runs the simulator' })),

      listVolumes: () => call(() => [...storage.volumes.keys()].map((name) => this.volume(name))),
      inspectVolume: (name: string) => ifThere(() => this.volume(name)),
      createVolume: ({ Name, Labels }: { Name: string; Labels?: Labels }) =>
        call(() => storage.createVolume(Name, Labels)),
      removeVolume: (name: string) => ifThere(() => this.removeVolume(name)),

      listContainers: (filters: Filters = {}) => call(() => this.listContainers(filters)),
      inspectContainer: (id: string) => ifThere(() => this.inspectContainer(id)),
      createContainer: ({ name }: { name: string }, { HostConfig }: { HostConfig: { Mounts: { Source: string }[] } }) =>
        call(() => this.createHelper(name, found(HostConfig.Mounts[0]).Source)),
      removeContainer: (id: string) => ifThere(() => this.removeContainer(id)),
      getArchive: (id: string) =>
        later(ARCHIVE_MS, () => Readable.from([Buffer.from(JSON.stringify([...this.folderOf(id).rows]))])),
      putArchive: async (id: string, _path: string, archive: Readable) => {
        const rows = await text(archive);
        await later(ARCHIVE_MS, () => {
          const folder = this.folderOf(id);
          listener.filling(folder);
          for (const row of JSON.parse(rows)) folder.add(row);
        });
      },

      listImages: ({ filters }: { filters: Filters }) =>
        call(() => [...images].flatMap(([Id, Labels]) => (hasLabels(Labels, filters) ? { Id, Labels } : []))),
      inspectImage: (name: string) =>
        call(() => ({
          Id: imageName(name),
          Config: { Volumes: name.startsWith(DATABASE.image) ? { [DATABASE.target]: {} } : {} },
        })),
      importImage: (name: string, _files: Readable, labels: Labels) => call(() => images.set(name, labels)),
      removeImage: (name: string) =>
        call(() => {
          if (this.helpers.has(name)) throw new ApiError(409, 'the image is in use');
          images.delete(name);
        }),
    } satisfies Partial<Record<keyof DockerClient, unknown>>;
    return client as unknown as DockerClient;
  }

  private removeVolume(name: string): void {
    if (this.containers().some(({ mounts }) => mounts.some(({ source }) => source === name)))
      throw new ApiError(409, 'the volume is in use');
    this.listener.deleting(name, found(this.storage.volumes.get(name)).folder);
    this.storage.removeBelow(mountpointOf(name));
    this.storage.volumes.delete(name);
  }

  private listContainers(filters: Filters): object[] {
    return this.containers()
      .filter(
        ({ labels, status, name, mounts }) =>
          hasLabels(labels, filters) &&
          (filters.status?.includes(status) ?? true) &&
          (filters.name?.some((part) => name.includes(part)) ?? true) &&
          (!filters.volume || mounts.some(({ source }) => filters.volume?.includes(source))),
      )
      .map((each) => ({
        ...{ Id: each.id, Names: [`/${each.name}`], State: each.status, Labels: each.labels },
        ...{ Image: each.image, ImageID: imageName(each.image), Mounts: mountsOf(each) },
      }));
  }

  private inspectContainer(id: string): object {
    const each = this.container(id);
    return {
      ...{ Id: id, Name: `/${each.name}`, Created: new Date(each.createdAtMs).toISOString(), Image: each.image },
      ...{ Config: { Image: each.image, Labels: each.labels }, HostConfig: {}, Mounts: mountsOf(each) },
      State: { Pid: each.pid },
    };
  }

  private createHelper(name: string, source: string): { Id: string } {
    const { folder } = this.storage.createVolume(source);
    const mounts: Attachment[] = [{ type: 'volume', source, target: '/volume', writes: true, folder }];
    const labels = found(this.images.get(name));
    this.helpers.set(name, { id: name, name, status: 'created', image: name, labels, createdAtMs: 0, mounts });
    return { Id: name };
  }

  private removeContainer(id: string): void {
    if (!this.helpers.delete(id)) this.engine.remove(found(this.engine.containers.get(this.container(id).name)));
  }

  /** The folder of the one volume that a helper container mounts. */
  private folderOf(helperId: string): Folder {
    return found(this.container(helperId).mounts[0]?.folder);
  }

  private containers(): Listed[] {
    return [...[...this.engine.containers.values()].map(listed), ...this.helpers.values()];
  }

  private container(id: string): Listed {
    return found(this.containers().find((each) => each.id === id));
  }

  private volume(Name: string): VolumeInfo {
    const { labels: Labels, createdAtMs } = found(this.storage.volumes.get(Name));
    return {
      Name,
      Driver: 'local',
      Mountpoint: mountpointOf(Name),
      Labels,
      CreatedAt: new Date(createdAtMs).toISOString(),
    };
  }
}
