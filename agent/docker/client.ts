// The agent's one Docker client. Only this file and its transport call dockerode or know a path of the Engine API.

import type { IncomingMessage } from 'node:http';
import { Duplex, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type Modem from 'docker-modem';
import Docker from 'dockerode';
import { z } from 'zod';
import { isOlder } from '../../shared/model/engine-needs.ts';
import type { RegistryLogin } from '../../shared/model/image.ts';
import type { TerminalSize } from '../../shared/model/task.ts';
import type {} from '../../shared/protocol/exec.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import { jsonLines } from '../../shared/util/streams.ts';
import { EngineError } from './engine.ts';
import { unlessNotFound } from './errors.ts';
import { PING_TIMEOUT_MS, type RequestLimits, Transport } from './transport.ts';

/** The newest API version that these requests have been checked against. */
const NEWEST_API_VERSION = '1.47';

/** As in `docker ps --filter`, such as `{ label: ['a=b'] }`. */
export type Filters = Record<string, string[]>;

type List = string[] | null | undefined;

/** The parts of `docker info` that the agent reads. dockerode has no type for it. */
export interface EngineInfo {
  Name: string;
  SystemTime: string;
  Labels: List;
  OperatingSystem?: string;
  SecurityOptions?: List;
  DockerRootDir: string;
  DriverStatus?: string[][] | null;
  Containerd?: { Address?: string };
  CgroupDriver?: string;
  GenericResources?:
    | {
        NamedResourceSpec?: { Kind: string; Value: string };
        DiscreteResourceSpec?: { Kind: string; Value?: number };
      }[]
    | null;
  MemoryLimit?: boolean;
  IPv4Forwarding?: boolean;
  FirewallBackend?: { Driver?: string };
  DefaultAddressPools?: { Base: string; Size: number }[] | null;
  Plugins?: { Volume: List; Network: List; Log: List };
  Runtimes?: Record<string, unknown> | null;
  RegistryConfig?: {
    InsecureRegistryCIDRs: List;
    IndexConfigs?: Record<string, { Secure: boolean }> | null;
    Mirrors: List;
  } | null;
}

export interface PluginInfo {
  Name: string;
  Enabled: boolean;
  Config: { Interface: { Types: List } };
}

/** dockerode's type lacks `CreatedAt`, and doesn't say that `Labels` can be null. */
export interface VolumeInfo {
  Name: string;
  Driver: string;
  Mountpoint: string;
  CreatedAt?: string;
  Labels?: Record<string, string> | null;
  Options?: Record<string, string> | null;
}

export interface PathStat {
  /** Go's `FileMode`, whose highest bit marks a folder. */
  mode: number;
  linkTarget: string;
}

export interface EngineEvent {
  Type: string;
  Action: string;
  Actor: { ID: string; Attributes: Record<string, string> };
}

/** One line of the answer to a pull or a load. A failure comes as a line too, after the status 200. */
export interface Progress {
  id?: string;
  status?: string;
  progressDetail?: { current?: number };
  /** Plain text, which a load prints. */
  stream?: string;
  error?: string;
  errorDetail?: { message?: string };
}

const CreatedContainer = z.object({ Id: z.string(), Warnings: z.array(z.string()).nullish() });

/** The newest version that both sides know, or the engine's oldest if it has dropped all of those. */
export function chooseApiVersion(engine: { ApiVersion: string; MinAPIVersion?: string }): string {
  if (isOlder(engine.ApiVersion, NEWEST_API_VERSION)) return engine.ApiVersion;
  const oldest = engine.MinAPIVersion ?? NEWEST_API_VERSION;
  return isOlder(NEWEST_API_VERSION, oldest) ? oldest : NEWEST_API_VERSION;
}

/**
 * dockerode puts names into paths unescaped. The engine answers a path with an empty, `.` or `..` segment with a
 * redirect to another route, which dockerode would follow, so such names are refused.
 */
export function inPath(name: string): string {
  if (/(^|\/)\.{0,2}(\/|$)/.test(name)) throw new EngineError('refused', `"${name}" is not a valid name`);
  return encodeURIComponent(name);
}

/** Options for the body alone. dockerode would copy them into the URL, passwords in driver options included. */
function inBody<Body extends object>(body: Body): Body {
  return { ...body, _query: {}, _body: body };
}

/** Options for the URL alone. dockerode would copy them into a POST's body, and send an undefined one as empty. */
function inQuery(query: Record<string, unknown>): object {
  return { _query: Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined)), _body: {} };
}

/** dockerode's type for a stream has no `destroy`. */
function readable(stream: NodeJS.ReadableStream): Readable {
  if (stream instanceof Readable) return stream;
  throw new Error('the engine did not answer with a stream');
}

/** Some engines answer `null` for an empty list of plugins or networks, which dockerode passes on as a Buffer. */
function orEmpty<Item>(list: Item[]): Item[] {
  return Array.isArray(list) ? list : [];
}

/**
 * A typed client for one Docker engine, on dockerode.
 *
 * Every call has a deadline. It throws an ApiError if the engine refuses, and a transient EngineError if the engine
 * can't be reached. For something that doesn't exist, `inspect…` gives undefined, and `stop…` and `remove…` succeed.
 */
export class DockerClient {
  /** Undefined until `negotiateVersion`, and the engine then answers in its newest version. */
  apiVersion: string | undefined;
  /** The newest version that the engine knows, which may be newer than the one in use. */
  engineApiVersion: string | undefined;
  /**
   * By container id. A command's start and Berth's pause of the container take turns here. The engine doesn't know of
   * that pause, and would print its runtime's refusal as the command's output.
   */
  readonly freezeLocks = new KeyedMutex();
  private readonly imageInspections = new Map<string, Promise<Docker.ImageInspectInfo | undefined>>();
  private readonly transport: Transport;

  /** `options` override `DOCKER_HOST`. Aborting `signal` ends every call and stream, and fails all later ones. */
  constructor(options: Modem.ConstructorOptions, clock: Clock, signal: AbortSignal) {
    this.transport = new Transport(options, clock, signal);
  }

  // The engine

  /** Asks for the engine's version, and chooses the API version of all later calls. */
  async negotiateVersion(): Promise<Docker.DockerVersion> {
    const version = await this.docker({ timeoutMs: PING_TIMEOUT_MS }).version();
    this.apiVersion = chooseApiVersion(version);
    this.engineApiVersion = version.ApiVersion;
    return version;
  }

  version(): Promise<Docker.DockerVersion> {
    return this.docker().version();
  }

  info(): Promise<EngineInfo> {
    return this.docker().info();
  }

  /** A `routine` ping is cheaper. It finds an engine that hangs, but may miss one that is shutting down. */
  async ping(kind?: 'routine'): Promise<void> {
    if (kind && (await this.transport.pingKeptAlive())) return;
    await this.docker({ timeoutMs: PING_TIMEOUT_MS }).ping();
  }

  async listPlugins(): Promise<PluginInfo[]> {
    return orEmpty(await this.docker().listPlugins());
  }

  /** `since` is in seconds, with a fraction. */
  async events(filters: Filters, since: string): Promise<AsyncIterable<EngineEvent>> {
    return jsonLines(readable(await this.docker().getEvents(inQuery({ filters, since }))));
  }

  // Containers

  /** Includes stopped containers. */
  listContainers(filters: Filters = {}): Promise<Docker.ContainerInfo[]> {
    return this.docker().listContainers({ all: true, filters });
  }

  /** The engine also matches the start of an id, and a name such as `db` can be one. Check the answer's `Name`. */
  async inspectContainer(nameOrId: string): Promise<Docker.ContainerInspectInfo | undefined> {
    return this.container(nameOrId).inspect().catch(unlessNotFound);
  }

  /** A raw call, because dockerode's `createContainer` throws the engine's warnings away. */
  async createContainer(
    query: { name: string; platform?: string | undefined },
    body: object,
    limits: RequestLimits = {},
  ): Promise<z.infer<typeof CreatedContainer>> {
    const request = { method: 'POST', path: '/containers/create?', options: { ...inQuery(query), _body: body } };
    return CreatedContainer.parse(await this.send(request, limits));
  }

  async startContainer(id: string, limits?: RequestLimits): Promise<void> {
    await this.container(id, limits).start();
  }

  /** Uses the signal and the grace period that the container was created with. */
  async stopContainer(id: string, limits?: RequestLimits): Promise<void> {
    await this.container(id, limits).stop().catch(unlessNotFound);
  }

  async renameContainer(id: string, name: string): Promise<void> {
    await this.container(id).rename(inQuery({ name }));
  }

  /** Leaves the container's volumes, anonymous ones too. */
  async removeContainer(id: string, { force, ...limits }: RequestLimits & { force?: true } = {}): Promise<void> {
    await this.container(id, limits).remove(inQuery({ force })).catch(unlessNotFound);
  }

  /** Both outputs with timestamps, in frames unless the container has a terminal. */
  async logs(
    id: string,
    query: { follow: boolean; tail: number | undefined; since: string | undefined },
    signal: AbortSignal,
  ): Promise<Readable> {
    // Without `follow`, dockerode reads the whole log into memory. The engine is sent only what is in the query.
    const options = { ...inQuery({ stdout: true, stderr: true, timestamps: true, ...query }), follow: true } as const;
    return readable(await this.container(id, { signal }).logs(options));
  }

  /** Hijacks the connection, which then carries the input and output of the container's main process. */
  async attach(id: string, stdin: boolean, signal: AbortSignal): Promise<Duplex> {
    const options = { ...inQuery({ stream: true, stdin, stdout: true, stderr: true }), hijack: true };
    const socket = await this.container(id, { signal }).attach(options);
    if (socket instanceof Duplex) return socket;
    throw new Error('the engine did not answer with a stream');
  }

  async resizeContainer(id: string, { rows, columns }: TerminalSize): Promise<void> {
    await this.container(id).resize(inQuery({ h: rows, w: columns }));
  }

  async killContainer(id: string): Promise<void> {
    await this.container(id).kill(inQuery({}));
  }

  /** One reading. The engine would otherwise wait a second or two for another to compare it with. */
  stats(id: string): Promise<Docker.ContainerStats> {
    return this.container(id).stats({ stream: false, 'one-shot': true });
  }

  /** Undefined if the container has no such path. A link's target is resolved, and absolute. */
  async statPath(id: string, path: string): Promise<PathStat | undefined> {
    const answer: IncomingMessage | undefined = await this.container(id).infoArchive({ path }).catch(unlessNotFound);
    const encoded = answer?.resume().headers['x-docker-container-path-stat'];
    return encoded ? JSON.parse(Buffer.from(String(encoded), 'base64').toString()) : undefined;
  }

  /** A tar archive of a path in the container. */
  async getArchive(id: string, path: string, limits?: RequestLimits): Promise<Readable> {
    return readable(await this.container(id, limits).getArchive({ path }));
  }

  /** Unpacks a tar archive at a path in the container. */
  async putArchive(id: string, path: string, archive: Readable, limits?: RequestLimits): Promise<void> {
    await this.container(id, limits).putArchive(archive, { path, noOverwriteDirNonDir: true });
  }

  // Commands in containers

  /** Gives the id for the other `…Exec` calls. */
  async createExec(containerId: string, options: Docker.ExecCreateOptions, signal: AbortSignal): Promise<string> {
    return (await this.container(containerId, { signal }).exec(options)).id;
  }

  /** Hijacks the connection, which then carries the command's input and output. */
  startExec(
    id: string,
    terminal: Pick<Docker.ExecCreateOptions, 'Tty' | 'ConsoleSize'>,
    signal: AbortSignal,
  ): Promise<Duplex> {
    return this.docker({ signal })
      .getExec(id)
      .start({ ...inBody(terminal), hijack: true });
  }

  async resizeExec(id: string, { rows, columns }: TerminalSize, signal: AbortSignal): Promise<void> {
    await this.docker({ signal })
      .getExec(id)
      .resize(inQuery({ h: rows, w: columns }));
  }

  inspectExec(id: string): Promise<Docker.ExecInspectInfo | undefined> {
    return this.docker().getExec(id).inspect().catch(unlessNotFound);
  }

  // Images

  listImages(options: Omit<Docker.ListImagesOptions, 'abortSignal'>): Promise<Docker.ImageInfo[]> {
    return this.docker().listImages(options);
  }

  /** Calls in the same turn of the event loop, as for replicas that start together, share one request. */
  async inspectImage(nameOrId: string): Promise<Docker.ImageInspectInfo | undefined> {
    const { imageInspections } = this;
    const shared = imageInspections.get(nameOrId);
    if (shared) return shared;
    const image = this.docker().getImage(inPath(nameOrId));
    // The request is sent after its last caller has joined, so that none gets an answer from before its call.
    const inspection = nextTurn().then(() => {
      imageInspections.delete(nameOrId);
      return image.inspect().catch(unlessNotFound);
    });
    imageInspections.set(nameOrId, inspection);
    return inspection;
  }

  /** Not dockerode's `pull`, which parses the name again and sends it in two parts. */
  async pullImage(
    image: string,
    {
      platform,
      login,
      ...limits
    }: RequestLimits & { platform?: string | undefined; login?: RegistryLogin | undefined },
  ): Promise<AsyncIterable<Progress>> {
    const auth = login && { username: login.username, password: login.password, identitytoken: login.identityToken };
    return jsonLines(readable(await this.docker(limits).createImage(auth, inQuery({ fromImage: image, platform }))));
  }

  /** As `docker load`. */
  async loadImage(archive: Readable, limits: RequestLimits): Promise<AsyncIterable<Progress>> {
    return jsonLines(readable(await this.docker(limits).loadImage(archive, { quiet: true })));
  }

  /** As `docker save`. */
  async saveImage(id: string, limits: RequestLimits): Promise<Readable> {
    return readable(await this.docker(limits).getImage(inPath(id)).get());
  }

  /** As `docker import`: makes an image from a tar archive of its files. No label may hold a space or a quote. */
  async importImage(name: string, files: Readable, labels?: Record<string, string>): Promise<void> {
    const pairs = Object.entries(labels ?? {}).map(([key, value]) => `${key}=${value}`);
    const options = { repo: name, ...(labels && { changes: `LABEL ${pairs.join(' ')}` }) };
    await buffer(await this.docker().importImage(files, options));
  }

  /** Given a name, it removes that name, and the image only with its last one. `noprune` keeps untagged parents. */
  async removeImage(nameOrId: string, { noprune, ...limits }: RequestLimits & { noprune?: true } = {}): Promise<void> {
    await this.docker(limits).getImage(inPath(nameOrId)).remove(inQuery({ noprune })).catch(unlessNotFound);
  }

  // Volumes

  async listVolumes(filters: Filters = {}, limits?: RequestLimits): Promise<VolumeInfo[]> {
    const { Volumes } = await this.docker(limits).listVolumes({ filters });
    return Volumes ?? [];
  }

  async inspectVolume(name: string): Promise<VolumeInfo | undefined> {
    return this.docker().getVolume(inPath(name)).inspect().catch(unlessNotFound);
  }

  /** If a volume of that name exists, this succeeds and leaves it as it is. */
  async createVolume(options: Docker.VolumeCreateOptions): Promise<void> {
    await this.docker().createVolume(inBody(options));
  }

  /** Waits up to an hour, since deleting millions of files from an SD card can take that long. */
  async removeVolume(name: string): Promise<void> {
    await this.docker({ timeoutMs: 3_600_000 }).getVolume(inPath(name)).remove().catch(unlessNotFound);
  }

  // Networks

  async listNetworks(filters: Filters = {}): Promise<Docker.NetworkInspectInfo[]> {
    return orEmpty(await this.docker().listNetworks({ filters }));
  }

  /** The engine also matches the start of an id. */
  async inspectNetwork(nameOrId: string): Promise<Docker.NetworkInspectInfo | undefined> {
    return this.network(nameOrId).inspect().catch(unlessNotFound);
  }

  /** Gives the network's id. */
  async createNetwork(options: Docker.NetworkCreateOptions): Promise<string> {
    return (await this.docker().createNetwork(inBody(options))).id;
  }

  async connectNetwork(network: string, containerId: string, endpoint: Docker.EndpointSettings): Promise<void> {
    await this.network(network).connect({ Container: containerId, EndpointConfig: endpoint });
  }

  async disconnectNetwork(network: string, containerId: string): Promise<void> {
    await this.network(network).disconnect({ Container: containerId, Force: true });
  }

  async removeNetwork(id: string): Promise<void> {
    await this.network(id).remove().catch(unlessNotFound);
  }

  private container(nameOrId: string, limits?: RequestLimits): Docker.Container {
    return this.docker(limits).getContainer(inPath(nameOrId));
  }

  private network(nameOrId: string): Docker.Network {
    return this.docker().getNetwork(inPath(nameOrId));
  }

  /** A dockerode whose requests have these limits. It is cheap to make: it holds only the `modem` that it is given. */
  private docker(limits: RequestLimits = {}): Docker {
    const options: Docker.DockerOptions & { modem: Pick<Modem, 'dial'> } = {
      modem: {
        dial: (request, done) =>
          void this.send(request, limits).then(
            (answer) => done?.(null, answer),
            (error: Error) => done?.(error, null),
          ),
      },
    };
    return new Docker(options);
  }

  private send(request: Modem.DialOptions, limits: RequestLimits): Promise<object | null> {
    const prefix = this.apiVersion ? `/v${this.apiVersion}` : '';
    return this.transport.send({ ...request, path: prefix + request.path }, limits);
  }
}
