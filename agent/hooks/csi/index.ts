import { setMaxListeners } from 'node:events';
import { join } from 'node:path';
import { type CsiMount, hasOneWriter } from '../../../shared/model/csi.ts';
import type { Mount } from '../../../shared/model/mount.ts';
import type { Fingerprint } from '../../../shared/model/node.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import type { CsiPluginConfig } from '../../config/schema.ts';
import { EngineError } from '../../docker/engine.ts';
import { propagates } from '../../util/mount-points.ts';
import { PersistentMap } from '../../util/persistent-map.ts';
import type { HostContext } from '../context.ts';
import { Preparations } from '../preparations.ts';
import type { TaskHook } from '../task-hook.ts';
import { askTraits } from './capabilities.ts';
import { ASK_TIMEOUT_MS, HealthMonitor } from './health.ts';
import { Definition, keyOf, VolumeRecord } from './record.ts';
import type { Endpoint } from './rpc.ts';
import { Volume } from './volume.ts';

/** Outside the data directory and any folder that systemd clears, because deleting those would empty the volumes. */
const MOUNT_DIR = '/run/berth-csi';
const DEFAULT_TIMEOUT_MS = 120_000;

/** The task hook that mounts CSI volumes on the host, and hands them to the task's container as bind mounts. */
class CsiHook implements TaskHook {
  private readonly context: HostContext;
  private readonly records: PersistentMap<VolumeRecord>;
  /** Each preparation resolves with the host paths of the task's volumes, by volume key. */
  private readonly preparations: Preparations<Map<string, string>>;
  private readonly monitors = new Map<string, HealthMonitor>();
  /**
   * Kept after a plugin is removed from the config file: its tasks are evicted, and their volumes must still be
   * released.
   */
  private readonly lastConfigs = new Map<string, CsiPluginConfig>();
  /** Allows one operation on each volume at a time. A task is in a volume's queue at most once. */
  private readonly volumeLocks = new KeyedMutex();
  private readonly stopping = new AbortController();
  private wanted = new Set<string>();

  constructor(context: HostContext, records: PersistentMap<VolumeRecord>) {
    this.context = context;
    this.records = records;
    this.preparations = new Preparations(context.clock);
    setMaxListeners(0, this.stopping.signal);
    this.applyConfig();
  }

  /** The agent calls this after each change to the config file, so it is also where that change is picked up. */
  fingerprint(): Fingerprint {
    this.applyConfig();
    if (this.monitors.size === 0) return {};
    return { csi: Object.fromEntries([...this.monitors].map(([name, { fact }]) => [name, fact])) };
  }

  assigned(tasks: Assignment[]): void {
    this.wanted = new Set(tasks.filter(({ desired }) => desired !== 'shutdown').map(({ id }) => id));
  }

  async prepare(task: Assignment, signal: AbortSignal): Promise<Assignment> {
    const { mounts = [] } = task.container;
    const own = mounts.filter((mount) => mount.type === 'csi');
    if (own.length === 0) return task;
    this.applyConfig();
    const awaited = `the CSI plugin to mount ${[...new Set(own.map(({ volumeId }) => volumeId))].join(', ')}`;
    const paths = await this.preparations.run(task.id, awaited, signal, () => this.mountAll(task.id, own));
    const resolve = async (mount: Mount): Promise<Mount> => {
      if (mount.type !== 'csi') return mount;
      const { target, readOnly } = mount;
      const source = paths.get(keyOf(mount)) ?? '';
      // A plugin may mend a dead mount by mounting over it, and a running container sees that only through a slave
      // bind. A read-only task gets none, because the new mount would arrive writable.
      const propagation = !readOnly && (await propagates(source)) ? 'rslave' : undefined;
      return { type: 'bind', source, target, readOnly, propagation };
    };
    return { ...task, container: { ...task.container, mounts: await Promise.all(mounts.map(resolve)) } };
  }

  *held(): Iterable<string> {
    yield* this.preparations.taskIds();
    for (const { users } of this.records.all.values()) yield* Object.keys(users);
  }

  async release(taskId: string): Promise<void> {
    await this.preparations.finish(taskId);
    const keys = [...this.records.all].filter(([, { users }]) => users[taskId]).map(([key]) => key);
    const unmount = async (key: string): Promise<void> => {
      const record = this.records.all.get(key);
      if (record) await this.volume(record).unmount(taskId);
    };
    const outcomes = await Promise.allSettled(keys.map((key) => this.volumeLocks.take(key, () => unmount(key))));
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    for (const health of this.monitors.values()) health.stop();
    await this.records.settled();
  }

  private applyConfig(): void {
    if (this.stopping.signal.aborted) return;
    const configs = new Map(Object.entries(this.context.config().csi ?? {}));
    for (const [name, health] of this.monitors) {
      if (configs.has(name) && sameContent(configs.get(name), health.config)) continue;
      health.stop();
      this.monitors.delete(name);
    }
    for (const [name, config] of configs) {
      this.lastConfigs.set(name, config);
      if (!this.monitors.has(name)) this.monitors.set(name, new HealthMonitor(name, config, this.context));
    }
  }

  private async mountAll(taskId: string, mounts: CsiMount[]): Promise<Map<string, string>> {
    const paths = new Map<string, string>();
    for (const mount of mounts) {
      const key = keyOf(mount);
      const writes = mounts.some((other) => keyOf(other) === key && !other.readOnly);
      paths.set(key, await this.volumeLocks.take(key, () => this.mount(taskId, Definition.parse(mount), writes)));
    }
    return paths;
  }

  private async mount(taskId: string, definition: Definition, writes: boolean): Promise<string> {
    const record = this.records.all.get(keyOf(definition)) ?? (await this.newRecord(definition));
    const users = Object.entries(record.users);
    const differs = !sameContent(record.definition, definition);
    const conflicts = users.filter(
      ([, user]) => differs || (writes && user.writes && hasOneWriter(definition.accessMode)),
    );
    if (conflicts.length > 0 && !record.users[taskId]) {
      const ids = conflicts.map(([id]) => id);
      const staying = ids.find((id) => this.wanted.has(id));
      const { volumeId } = definition;
      if (differs && staying)
        throw new EngineError(
          'refused',
          `the task ${staying} has the volume ${volumeId} on this node with other settings`,
        );
      throw new EngineError('transient', `waiting for the task ${ids[0]} to release the volume ${volumeId}`);
    }
    return this.volume(record).mount(taskId, writes);
  }

  private async newRecord(definition: Definition): Promise<VolumeRecord> {
    const config = this.monitors.get(definition.plugin)?.config;
    if (!config) throw new EngineError('refused', `the agent's config file names no CSI plugin ${definition.plugin}`);
    return {
      definition,
      traits: await askTraits({ ...this.endpoint(definition.plugin, config), timeoutMs: ASK_TIMEOUT_MS }),
      socket: config.socket,
      controllerSocket: config.controller_socket,
      folder: join(config.mount_dir ?? MOUNT_DIR, keyOf(definition)),
      published: {},
      users: {},
    };
  }

  private volume(record: VolumeRecord): Volume {
    const { plugin, volumeId } = record.definition;
    const config = this.lastConfigs.get(plugin) ?? {
      socket: record.socket,
      controller_socket: record.controllerSocket,
    };
    const secrets = { ...config.secrets, ...config.volume_secrets?.[volumeId] };
    return new Volume(record, this.records, this.endpoint(plugin, { ...config, secrets }));
  }

  private endpoint(name: string, config: CsiPluginConfig): Endpoint {
    return { name, config, timeoutMs: config.timeout ?? DEFAULT_TIMEOUT_MS, signal: this.stopping.signal };
  }
}

export async function openCsi(context: HostContext): Promise<TaskHook> {
  return new CsiHook(context, await PersistentMap.open(context.state, 'csi.json', VolumeRecord));
}
