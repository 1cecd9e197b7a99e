import { setImmediate as settle } from 'node:timers/promises';
import { createRequest } from '../../../agent/docker/create-request.ts';
import { containerName, EngineError, networksOf } from '../../../agent/docker/engine.ts';
import { imageOf } from '../../../agent/docker/image.ts';
import { sharedContainerIds } from '../../../agent/docker/views.ts';
import { OWNER } from './builders.ts';

export class FakeClock {
  timeMs = 0;
  timers = new Set();
  nowMs = () => this.timeMs;
  monotonicMs = () => this.timeMs;

  after(delayMs, callback) {
    const timer = { atMs: this.timeMs + Math.max(0, delayMs), callback };
    this.timers.add(timer);
    return () => void this.timers.delete(timer);
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  /** Fires timers in order, and lets every promise settle after each. */
  async advance(spanMs = 0) {
    const endMs = this.timeMs + spanMs;
    for (;;) {
      await settle();
      const [next] = [...this.timers].sort((a, b) => a.atMs - b.atMs);
      if (!next || next.atMs > endMs) break;
      this.timers.delete(next);
      this.timeMs = next.atMs;
      next.callback();
    }
    this.timeMs = endMs;
  }
}

/** An engine in memory. `delayMs` says how long a call takes, and `calls` lists those that change something. */
export class FakeEngine {
  containers = new Map();
  networks = new Map();
  images = new Set();
  calls = [];
  faults = [];
  facts = { version: '20.10.24+dfsg1', os: 'linux', arch: 'amd64', labels: {} };
  isUp = true;
  serial = 0;
  log = [];
  delayMs = () => 0;

  constructor(clock) {
    this.clock = clock;
  }

  change(name, fields) {
    if (!this.containers.has(name)) return;
    if (fields) this.containers.set(name, { ...this.containers.get(name), ...fields });
    else this.containers.delete(name);
    this.watcher?.changed(name, false);
  }

  exit(name, exitCode) {
    if (this.containers.get(name)?.status === 'running') this.change(name, { status: 'exited', exitCode, ports: [] });
  }

  running() {
    return [...this.containers.values()]
      .filter(({ status }) => status === 'running')
      .map(({ taskId }) => taskId)
      .sort();
  }

  goDown() {
    this.isUp = false;
    this.watcher?.lost('it closed the connection');
    this.watcher = undefined;
    for (const name of this.containers.keys()) this.exit(name, 0);
  }

  async connect(_owner, watcher, signal) {
    if (!this.isUp) throw new Error('no socket');
    this.watcher = watcher;
    const call = (type, nameOf, work) => async (first, second) => {
      const name = nameOf?.(first);
      if (name) this.calls.push(`${type} ${name}`);
      const delayMs = this.delayMs(type, name);
      if (delayMs) await this.clock.sleep(delayMs);
      if (signal.aborted || !this.isUp) throw new EngineError('transient', 'cancelled');
      return work(first, second);
    };
    const idOf = (container) => container.taskId;
    return {
      facts: this.facts,
      describe: call('describe', undefined, () => this.facts),
      ping: call('ping', undefined, () => undefined),
      listContainers: call('list', undefined, () => [...this.containers.values()]),
      listNetworks: call('list', undefined, () => [...this.networks.values()]),
      inspect: call('inspect', undefined, (name) => this.containers.get(name)),
      hasImage: call('find', undefined, (image) => this.images.has(image)),
      pull: call('pull', String, (image) => this.pull(image)),
      create: call(
        'create',
        ({ id }) => id,
        (task) => this.create(task),
      ),
      start: call(
        'start',
        ({ id }) => id,
        (task) => this.start(task),
      ),
      stop: call('stop', idOf, ({ name }) => this.exit(name, 0)),
      remove: call('remove', idOf, ({ name }) => this.remove(name)),
      ensureNetwork: call(
        'network',
        ({ name }) => name,
        ({ name }) => {
          if (!this.networks.has(name)) this.networks.set(name, { id: name, name, isOurs: true });
          return this.networks.get(name);
        },
      ),
      removeNetwork: call(
        'unnetwork',
        ({ name }) => name,
        ({ name }) => void this.networks.delete(name),
      ),
      runHook: call('hook', undefined, (_id, { command: [name] }) => {
        this.calls.push(`hook ${name}`);
        return name === 'hang' ? undefined : { exitCode: name === 'false' ? 1 : 0, output: this.hookOutput ?? '' };
      }),
      logs: () => this.log,
    };
  }

  pull(image) {
    if (image.startsWith('missing')) throw new EngineError('refused', `image ${image} was not found`);
    this.images.add(image);
  }

  create(task) {
    const name = containerName(task);
    if (!this.images.has(imageOf(task))) throw new EngineError('image-gone', 'its image was removed');
    if (this.containers.has(name)) this.faults.push(`${name} was created twice`);
    const networks = networksOf(task).map((network) => network.name);
    this.containers.set(name, {
      id: `id${++this.serial}`,
      name,
      taskId: task.id,
      status: 'created',
      ports: [],
      networks,
      borrowed: task.container.settings && sharedContainerIds(createRequest(task, OWNER, '1.47').HostConfig),
    });
    return this.containers.get(name);
  }

  start(task) {
    const name = containerName(task);
    if (!this.containers.has(name)) throw new EngineError('transient', 'its container is being removed');
    if (this.refusal) throw new EngineError('refused', this.refusal);
    if (networksOf(task).some((network) => !this.networks.has(network.name)))
      this.faults.push(`${name} lacks a network`);
    const rival = [...this.containers.values()].find(
      (other) =>
        other.status === 'running' && other.name !== name && other.name.startsWith(`${task.service}.${task.slot}.`),
    );
    if (rival) this.faults.push(`${name} was started beside ${rival.name}`);
    const health = task.container.healthcheck && 'starting';
    this.change(name, {
      status: 'running',
      startedAt: new Date(++this.serial).toISOString(),
      health,
      ports: task.container.ports ?? [],
    });
  }

  remove(name) {
    if (this.containers.get(name)?.status === 'running') this.faults.push(`${name} was removed while running`);
    this.change(name, undefined);
  }
}
