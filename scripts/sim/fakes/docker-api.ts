import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { ApiError, type Call, type DockerApi, isNotFound } from '../../../agent/docker/api.ts';
import { imageName } from '../../../shared/model/writers.ts';
import type { Container, FakeEngine } from './engine.ts';
import { type Attachment, DATABASE, type Folder, mountpointOf, type Storage } from './storage.ts';

type Labels = Record<string, string>;

/** What the API tells of a container, be it a task's or a move's helper. */
interface Listed {
  id: string;
  name: string;
  status: string;
  image: string;
  labels: Labels;
  createdAtMs: number;
  mounts: Attachment[];
}

export interface VolumeListener {
  deleting(volume: string, folder: Folder): void;
  /** An archive is about to be unpacked in it. */
  filling(folder: Folder): void;
}

/** Runs a call after some time, and fails if the engine is away. */
export type Caller = <Result>(mostMs: number, work: () => Result) => Promise<Result>;

function listed({ task, view, labels, createdAtMs, mounts }: Container): Listed {
  return {
    id: view.id,
    name: view.name,
    status: view.status,
    image: task.container.image,
    labels,
    createdAtMs,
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

function hasLabel(labels: Labels, filter: string): boolean {
  const [key = '', value] = filter.split('=');
  return key in labels && (value === undefined || labels[key] === value);
}

function found<Thing>(thing: Thing | undefined): Thing {
  if (thing === undefined) throw new ApiError(404, 'not found');
  return thing;
}

/** The calls of Docker's HTTP API that the agent's volume code makes. An archive is a folder's rows, as JSON. */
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

  client(later: Caller): DockerApi {
    const call = async (request: Call): Promise<unknown> => {
      const archive = request.archive && (await text(request.archive));
      return later(request.path.endsWith('/archive') ? 2000 : 10, () => this.answer(request, archive));
    };
    const api: Record<'call' | 'find' | 'stream', (request: Call) => Promise<unknown>> = {
      call,
      find: (request) =>
        call(request).catch((error: unknown) => (isNotFound(error) ? undefined : Promise.reject(error))),
      stream: async (request) => Readable.from([Buffer.from(JSON.stringify(await call(request)))]),
    };
    return api as unknown as DockerApi;
  }

  private answer({ method, path, query = {}, body }: Call, archive = ''): unknown {
    const { storage, images, helpers, listener } = this;
    const [, kind, id = '', verb] = path.split('/').map(decodeURIComponent);
    const filters: Record<string, string[] | undefined> = JSON.parse(String(query.filters ?? '{}'));
    const isLabelled = (labels: Labels): boolean => (filters.label ?? []).every((each) => hasLabel(labels, each));
    const isFixed = ['', 'json', 'create'].includes(id);
    switch (`${method} ${[kind, isFixed ? id : 'ID', verb].filter(Boolean).join('/')}`) {
      case 'GET info':
        return { Name: 'a machine other than the one that runs the simulator' };
      case 'GET volumes':
        return { Volumes: [...storage.volumes.keys()].map((name) => this.volume(name)) };
      case 'GET volumes/ID':
        return this.volume(id);
      case 'POST volumes/create': {
        const { Name, Labels } = body as { Name: string; Labels?: Labels };
        storage.createVolume(Name, Labels);
        return this.volume(Name);
      }
      case 'DELETE volumes/ID':
        if (this.containers().some(({ mounts }) => mounts.some(({ source }) => source === id)))
          throw new ApiError(409, 'the volume is in use');
        listener.deleting(id, found(storage.volumes.get(id)).folder);
        return storage.volumes.delete(id);
      case 'GET containers/json':
        return this.containers()
          .filter(
            ({ labels, status, name, mounts }) =>
              isLabelled(labels) &&
              (filters.status?.includes(status) ?? true) &&
              (filters.name?.some((part) => name.includes(part)) ?? true) &&
              (!filters.volume || mounts.some(({ source }) => filters.volume?.includes(source))),
          )
          .map((each) => ({
            ...{ Id: each.id, Names: [`/${each.name}`], State: each.status, Labels: each.labels },
            ...{ Image: each.image, ImageID: imageName(each.image), Mounts: mountsOf(each) },
          }));
      case 'GET containers/ID/json': {
        const each = this.container(id);
        return {
          ...{ Id: id, Name: `/${each.name}`, Created: new Date(each.createdAtMs).toISOString(), Image: each.image },
          ...{ Config: { Image: each.image, Labels: each.labels }, HostConfig: {}, Mounts: mountsOf(each) },
        };
      }
      case 'POST containers/create': {
        const name = String(query.name);
        const { Source: source } = found(
          (body as { HostConfig: { Mounts: { Source: string }[] } }).HostConfig.Mounts[0],
        );
        const { folder } = storage.createVolume(source);
        const mounts: Attachment[] = [{ type: 'volume', source, target: '/volume', writes: true, folder }];
        const labels = found(images.get(name));
        helpers.set(name, { id: name, name, status: 'created', image: name, labels, createdAtMs: 0, mounts });
        return { Id: name };
      }
      case 'DELETE containers/ID':
        return helpers.delete(id) || this.engine.remove(found(this.engine.containers.get(this.container(id).name)));
      case 'GET containers/ID/archive':
        return [...found(this.container(id).mounts[0]?.folder).rows];
      case 'PUT containers/ID/archive': {
        const folder = found(this.container(id).mounts[0]?.folder);
        listener.filling(folder);
        for (const row of JSON.parse(archive)) folder.add(row);
        return {};
      }
      case 'GET images/json':
        return [...images].flatMap(([Id, Labels]) => (isLabelled(Labels) ? { Id, Labels } : []));
      case 'GET images/ID/json':
        return {
          Id: imageName(id),
          Config: { Volumes: id.startsWith(DATABASE.image) ? { [DATABASE.target]: {} } : {} },
        };
      case 'POST images/create': {
        const pairs = [...String(query.changes).matchAll(/ ([^= ]+)=(\S*)/g)];
        images.set(String(query.repo), Object.fromEntries(pairs.map(([, key, value]) => [key, value])));
        return {};
      }
      case 'DELETE images/ID':
        if (helpers.has(id)) throw new ApiError(409, 'the image is in use');
        found(images.get(id));
        return images.delete(id);
      default:
        throw new Error(`the fake engine has no ${method} ${path}`);
    }
  }

  private containers(): Listed[] {
    return [...[...this.engine.containers.values()].map(listed), ...this.helpers.values()];
  }

  private container(id: string): Listed {
    return found(this.containers().find((each) => each.id === id));
  }

  private volume(Name: string): object {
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
