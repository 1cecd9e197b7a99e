import {
  type ContainerView,
  containerName,
  type Engine,
  EngineError,
  type EngineSession,
  type EngineWatcher,
  type Owner,
} from '../../../agent/docker/engine.ts';
import { containerLabels } from '../../../agent/docker/labels.ts';
import { sharedContainerIds } from '../../../agent/docker/views.ts';
import { START_ALLOWANCE_MS } from '../../../agent/reconciler/health.ts';
import { isAnonymous } from '../../../shared/model/storage.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import type { Dice } from '../dice.ts';
import type { Caller } from './docker-api.ts';
import { type Attachment, mountpointOf, type Storage } from './storage.ts';
import { type Life, Spell, type Time } from './time.ts';

/** An image's name says how it behaves. A `job` exits with 0 after a while, and a `fickle` one fails after it was up. */
export const BAD_IMAGES = ['missing', 'broken', 'crashing', 'unhealthy', 'fickle'] as const;

const behaviourOf = (image: string): string => image.split(/[:@]/)[0] ?? '';
export const isBad = (image: string): boolean => BAD_IMAGES.some((bad) => bad === behaviourOf(image));

export interface Container {
  task: Assignment;
  view: ContainerView;
  /** Left out: Compose made it. */
  owner: Owner | undefined;
  labels: Record<string, string>;
  createdAtMs: number;
  mounts: Attachment[];
  /** Its program writes nothing while this is true. */
  isFrozen?: (() => boolean) | undefined;
}

export interface FakeSession extends EngineSession {
  call: Caller;
}

function isOf(container: Container, { clusterId, nodeName }: Owner): boolean {
  return container.owner?.clusterId === clusterId && container.owner.nodeName === nodeName;
}

const ALLOWANCE_LEFT_MS = 3000;
const FACTS = { version: '28.0.1', os: 'linux', arch: 'amd64', labels: {} };

const portsOf = ({ container }: Assignment): number[] =>
  (container.ports ?? []).flatMap((port) => port.published ?? []);

export function sharesPort(a: Assignment, b: Assignment): boolean {
  return portsOf(a).some((port) => portsOf(b).includes(port));
}

/** One host's Docker. A call takes time, and takes effect even if the agent that made it has died. */
export class FakeEngine {
  readonly containers = new Map<string, Container>();
  readonly outage: Spell;
  /** Pulls and starts are refused. */
  readonly refusing: Spell;
  private readonly images = new Set<string>();
  private readonly time: Time;
  private readonly dice: Dice;
  private readonly listener: { starting(container: Container): void; changed(container: Container): void };
  private watching: { owner: Owner; watcher: EngineWatcher; life: Life; signal: AbortSignal } | undefined;
  private readonly storage: Storage | undefined;
  private serial = 0;
  /** Rises when the engine goes away, which ends the calls under way. */
  private era = 0;

  constructor(time: Time, dice: Dice, listener: FakeEngine['listener'], storage?: Storage) {
    this.storage = storage;
    this.time = time;
    this.dice = dice;
    this.listener = listener;
    this.outage = new Spell(time);
    this.refusing = new Spell(time);
  }

  running(): Container[] {
    return [...this.containers.values()].filter(({ view }) => view.status === 'running');
  }

  exit(container: Container, exitCode: number): void {
    if (container.view.status === 'running') this.change(container, { status: 'exited', exitCode, ports: [] });
  }

  /** With no exit code its containers run on, as under `live-restore`. */
  goAway(forMs: number, exitCode: number | undefined): void {
    this.era++;
    this.outage.cast(forMs);
    this.notify((watcher) => watcher.lost('it closed the connection'));
    this.watching = undefined;
    if (exitCode !== undefined) for (const container of this.running()) this.exit(container, exitCode);
  }

  client(life: Life): Engine {
    return {
      connect: async (owner, watcher, signal) => {
        if (this.outage.isOn) throw new Error('its socket is missing');
        this.watching = { owner, watcher, life, signal };
        return this.session(owner, life, signal);
      },
    };
  }

  private session(owner: Owner, life: Life, signal: AbortSignal): FakeSession {
    const { era, dice } = this;
    const gone = (): EngineError => new EngineError('transient', 'the connection was closed');
    const call = <Result>(mostMs: number, work: () => Result): Promise<Result> =>
      new Promise((resolve, reject) => {
        if (!life.isAlive) return;
        if (signal.aborted || era !== this.era) return reject(gone());
        this.time.after(dice.between(1, mostMs), () => {
          try {
            if (era !== this.era) throw gone();
            const result = work();
            if (life.isAlive) resolve(result);
          } catch (error) {
            if (life.isAlive) reject(error);
          }
        });
      });
    const named = (name: string): Container => {
      const container = this.containers.get(name);
      if (!container) throw new EngineError('transient', 'no such container');
      return container;
    };
    return {
      call,
      facts: FACTS,
      ping: () => (era === this.era ? Promise.resolve() : Promise.reject(gone())),
      describe: () => call(5, () => FACTS),
      listContainers: () =>
        call(20, () => [...this.containers.values()].flatMap((each) => (isOf(each, owner) ? each.view : []))),
      inspect: (name) => call(10, () => this.containers.get(name)?.view),
      hasImage: (image) => call(10, () => this.images.has(image)),
      pull: (image) => call(dice.pick([200, 200, 3000]), () => this.pull(image)),
      create: (task) => call(100, () => this.create(task, owner, containerLabels(task, owner)).view),
      start: (_task, { name }) => call(300, () => this.start(named(name))),
      stop: ({ name }) => call(dice.pick([100, 100, 2000]), () => this.exit(named(name), 0)),
      remove: ({ name }) => call(50, () => this.remove(named(name))),
      listNetworks: async () => [],
      ensureNetwork: async ({ name }) => ({ id: name, name, isOurs: true }),
      removeNetwork: async () => undefined,
      logs: async function* () {},
    };
  }

  private pull(image: string): void {
    if (behaviourOf(image) === 'missing' || this.refusing.isOn) throw new EngineError('refused', 'no such image');
    this.images.add(image);
  }

  create(task: Assignment, owner: Owner | undefined, labels: Record<string, string>): Container {
    const name = containerName(task);
    if (this.containers.has(name)) throw new EngineError('transient', 'the name is in use');
    const id = `c${++this.serial}`;
    const { networkMode: NetworkMode, settings } = task.container;
    const VolumesFrom = settings?.volumesFrom?.map(({ container }) => container);
    const borrowed = sharedContainerIds({
      NetworkMode,
      PidMode: settings?.pidMode,
      IpcMode: settings?.ipcMode,
      VolumesFrom,
    });
    const view: ContainerView = { id, name, taskId: task.id, status: 'created', ports: [], networks: [], borrowed };
    const mounts = this.storage?.attach(task, owner ? { 'berth.stack': task.stack } : labels) ?? [];
    const anonymous = mounts.filter(({ source }) => isAnonymous(source));
    if (anonymous.length > 0)
      view.anonymous = anonymous.map(({ source, target }) => ({ name: source, target, folder: mountpointOf(source) }));
    const container = { task, view, owner, labels, createdAtMs: this.time.nowMs, mounts };
    this.containers.set(name, container);
    this.announce(container, true);
    return container;
  }

  start(container: Container): void {
    const { task } = container;
    const behaviour = behaviourOf(task.container.image);
    if (container.view.status === 'running') return;
    if (behaviour === 'broken' || this.refusing.isOn) throw new EngineError('refused', 'executable not found');
    this.storage?.open(container.mounts);
    this.listener.starting(container);
    if (this.running().some((other) => sharesPort(task, other.task))) throw new EngineError('refused', 'port in use');
    container.isFrozen = undefined;
    const startedAt = String(++this.serial);
    const health = task.container.healthcheck || behaviour === 'unhealthy' ? 'starting' : undefined;
    const ports = portsOf(task).map((published) => ({ target: 80, published, protocol: 'tcp' }));
    this.change(container, { status: 'running', startedAt, health, ports, exitCode: undefined });
    const later = (leastMs: number, mostMs: number, act: () => void): unknown =>
      this.time.after(this.dice.between(leastMs, mostMs), () => {
        if (container.view.startedAt === startedAt && container.view.status === 'running') act();
      });
    // A run has ten minutes to come to rest, so such a container has used up most of its time to start.
    const failingMs = START_ALLOWANCE_MS - ALLOWANCE_LEFT_MS;
    if (behaviour === 'unhealthy') later(2000, 5000, () => this.change(container, { health: 'unhealthy', failingMs }));
    else if (health) later(200, 1500, () => this.change(container, { health: 'healthy' }));
    if (behaviour === 'crashing') later(5, 400, () => this.exit(container, 1));
    if (behaviour === 'fickle') later(2000, 4000, () => this.exit(container, 1));
    if (behaviour === 'job') later(100, 6000, () => this.exit(container, 0));
  }

  remove(container: Container): void {
    const { view } = container;
    if (view.status === 'running') throw new EngineError('transient', 'it is running');
    this.containers.delete(view.name);
    this.announce(container, false);
  }

  private change(container: Container, fields: Partial<ContainerView>): void {
    container.view = { ...container.view, ...fields };
    this.listener.changed(container);
    this.announce(container, false);
  }

  private announce(container: Container, isCreation: boolean): void {
    const { id, name } = container.view;
    this.notify((watcher, owner) =>
      isOf(container, owner) ? watcher.changed(name, isCreation) : watcher.neighbourChanged(id),
    );
  }

  private notify(tell: (watcher: EngineWatcher, owner: Owner) => void): void {
    const { watching } = this;
    if (watching?.life.isAlive && !watching.signal.aborted) tell(watching.watcher, watching.owner);
  }
}
