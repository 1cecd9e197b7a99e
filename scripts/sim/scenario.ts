import type { Availability } from '../../shared/model/node.ts';
import type { Placement } from '../../shared/model/placement.ts';
import type { ContainerSpec, ServiceSpec, UpdateConfig } from '../../shared/model/spec.ts';
import { MATE } from './checks/data.ts';
import { Dice } from './dice.ts';
import type { CrashPoint } from './fakes/disk.ts';
import { BAD_IMAGES } from './fakes/engine.ts';
import { GIB, type Hardware, type HostPlan } from './host.ts';

/** What a user asks of the manager. */
export type Request =
  | { type: 'deploy'; spec: ServiceSpec; mate?: ServiceSpec }
  | { type: 'scale'; service: string; replicas: number }
  | { type: 'remove' | 'restart' | 'rollback' | 'rebalance'; service: string }
  | { type: 'label'; host: string; key: string; value: string | undefined }
  | { type: 'availability'; host: string; availability: Availability };

/** Each ends by itself, so any list of operations is a valid one. */
export type Fault =
  | { type: 'crash-manager'; at: CrashPoint | 'once'; isSilent: boolean; forMs: number }
  | { type: 'disk'; is: 'full' | 'slow'; forMs: number }
  | { type: 'isolate-manager'; forMs: number }
  | { type: 'partition'; host: string; way: 'both' | 'toManager' | 'toAgent' | 'slow'; forMs: number }
  | { type: 'reset-connection'; host: string }
  | { type: 'end-agent'; host: string; how: 'crash' | 'stop' | 'upgrade'; forMs: number }
  | { type: 'power-cut'; host: string; forMs: number }
  | { type: 'engine'; host: string; is: 'stopped' | 'unreachable' | 'refusing'; forMs: number }
  | { type: 'kill-container'; host: string; index: number }
  | ({ type: 'refit'; host: string } & Hardware);

export type Operation = (Request | Fault) & { afterMs: number };

export interface Scenario {
  family: 'placement';
  seed: number;
  hosts: HostPlan[];
  operations: Operation[];
}

const SERVICES = ['a', 'b', 'c'];
const LABELS = { rack: ['r1', 'r2', 'r3'], disk: ['ssd', 'ssd', 'hdd'] };

function hardware(dice: Dice): Hardware {
  return { memoryGib: dice.pick([2, 4, 4, 8]), gpus: dice.pick([0, 1, 1, 2]) };
}

function updateConfig(dice: Dice, actions: UpdateConfig['failureAction'][]): UpdateConfig {
  return {
    parallelism: dice.maybe(0.5, [0, 1, 2]),
    delayMs: dice.maybe(0.3, [500, 3000]),
    failureAction: dice.maybe(0.7, actions),
    monitorMs: dice.maybe(0.5, [0, 1000, 8000]),
    maxFailureRatio: dice.maybe(0.2, [0.3, 0.5, 1]),
    order: dice.maybe(0.6, ['stop-first', 'start-first', 'start-first']),
  };
}

/** What most of a seed's services are like. With few demands they all run, and with many they fight for room. */
interface Theme {
  demands: number;
  disconnectRules: number;
}

function needs(dice: Dice, { demands }: Theme): Omit<ContainerSpec, 'image'> {
  const port = dice.maybe(demands * 0.25, [{ published: 80 }, { published: 81 }, { published: 80, publishedEnd: 82 }]);
  const share = dice.maybe(demands * 0.2, [{}, { memoryBytes: 3 * GIB }, { memoryBytes: 5 * GIB }]);
  return {
    reservations: dice.maybe(demands * 0.55, [
      { memoryBytes: GIB },
      { memoryBytes: 2 * GIB },
      { memoryBytes: 3 * GIB },
    ]),
    ports: port && [{ ...port, target: 80, protocol: 'tcp', mode: 'host' }],
    deviceRequests: share && [{ name: 'gpu', count: 1, ...share }],
    healthcheck: dice.maybe(0.3, [{ intervalMs: 1000 }]),
    restart: dice.maybe(0.12, [{ condition: 'none' }, { condition: 'on-failure', maxAttempts: 2 }]),
    stopGraceMs: dice.maybe(0.7, [2000]),
  };
}

function placement(dice: Dice, { demands, disconnectRules }: Theme): Placement {
  const constraint = dice.maybe(demands * 0.25, [
    'node.labels.disk == ssd',
    'node.labels.rack != r1',
    'node.labels.disk == no',
  ]);
  const limit = dice.maybe(demands * 0.12, [1, 2]);
  return {
    constraints: constraint && [constraint],
    maxReplicasPerNode: dice.maybe(demands * 0.25, [1, 2]),
    distinctHosts: dice.maybe(demands * 0.1, ['service']),
    distinctProperty: limit && [{ key: 'node.labels.rack', limit, scope: 'service' }],
    priority: dice.maybe(0.1, [10, 90]),
    onDisconnect: dice.maybe(disconnectRules, ['wait', 'stop', 'stop']),
  };
}

/** Most releases change one thing about the last. */
function release(dice: Dice, theme: Theme, name: string, last: ServiceSpec | undefined, serial: number): ServiceSpec {
  const modes = ['replicated', 'replicated', 'replicated', 'global'] as const;
  const jobModes = ['replicated-job', 'global-job'] as const;
  const mode = last && dice.chance(0.95) ? last.mode : (dice.maybe(0.18, jobModes) ?? dice.pick(modes));
  const isJob = mode.endsWith('job');
  const behaviour = dice.chance(last ? 0.2 : 0.05) ? dice.pick(BAD_IMAGES) : isJob ? 'job' : 'good';
  const isMove = last?.mode === mode && dice.chance(0.2);
  const container = last?.mode === mode && dice.chance(0.7) ? last.task.container : needs(dice, theme);
  return {
    name,
    mode,
    replicas: mode.startsWith('global') ? undefined : dice.maybe(last ? 0.3 : 1, [1, 2, 2, 3, 3, 4, 6]),
    task: {
      container: isMove ? last.task.container : { ...container, image: `${behaviour}:${serial}` },
      placement: last && !isMove && dice.chance(0.8) ? last.task.placement : placement(dice, theme),
    },
    updateConfig: dice.chance(0.8) ? updateConfig(dice, ['pause', 'continue', 'rollback']) : undefined,
    schedule:
      isJob && dice.chance(0.5)
        ? { cron: '*/20 * * * * *', overlap: dice.pick(['skip', 'replace', 'allow']) }
        : undefined,
    rollbackConfig: dice.chance(0.3) ? updateConfig(dice, ['pause', 'continue']) : undefined,
  };
}

/** What a service keeps, all through a seed. */
interface Keeping {
  volume: 'sticky' | 'loose' | 'nfs' | undefined;
  hasMate: boolean;
}

function keeping(dice: Dice): Keeping {
  const volume = dice.maybe(0.35, ['sticky', 'sticky', 'loose', 'nfs'] as const);
  return { volume, hasMate: volume === 'loose' || (volume === 'sticky' && dice.chance(0.3)) };
}

function withVolume(spec: ServiceSpec, stack: string, { volume, hasMate }: Keeping): ServiceSpec {
  if (!volume) return spec;
  const driverOptions = volume === 'nfs' ? { type: 'nfs' } : undefined;
  const { container, placement } = spec.task;
  const task: ServiceSpec['task'] = {
    container: { ...container, mounts: [{ type: 'volume', source: `${stack}-data`, target: '/data', driverOptions }] },
    placement: { ...placement, sticky: volume === 'loose' ? false : undefined },
  };
  return { ...spec, task, ...(hasMate && { mode: 'replicated', replicas: 1, schedule: undefined }) };
}

export function scenarioOf(seed: number): Scenario {
  const dice = new Dice(`scenario ${seed}`);
  const hosts = Array.from({ length: dice.pick([1, 2, 2, 3, 3, 3, 4]) }, (_, index) => ({
    name: `n${index + 1}`,
    labels: { rack: dice.pick(LABELS.rack), disk: dice.pick(LABELS.disk) },
    isOld: dice.chance(0.12),
    ...hardware(dice),
  }));
  const theme = { demands: dice.pick([0.2, 1, 1.4]), disconnectRules: dice.pick([0, 0.3, 0.9]) };
  const names = SERVICES.slice(0, dice.between(1, SERVICES.length));
  const releases = new Map<string, ServiceSpec>();
  let serial = 0;
  const keeps = new Map(names.map((name) => [name, keeping(dice)]));
  const deployOf = (spec: ServiceSpec): Request => {
    const kept = keeps.get(spec.name) as Keeping;
    releases.set(spec.name, spec);
    const request = { type: 'deploy', spec: withVolume(spec, spec.name, kept) } as const;
    if (!kept.hasMate) return request;
    const container = {
      image: `good:${dice.pick([1, 1, 1, 2])}`,
      reservations: { memoryBytes: GIB },
      stopGraceMs: 2000,
    };
    const mate: ServiceSpec = { name: MATE, mode: 'replicated', task: { container, placement: {} } };
    const { task } = request.spec;
    // It is never a job, whatever its release was made as.
    task.container.image = task.container.image.replace('job', 'good');
    return { ...request, mate: withVolume(mate, spec.name, kept) };
  };
  const deploy = (name: string): Request => deployOf(release(dice, theme, name, releases.get(name), ++serial));
  const changeRule = (name: string): Request => {
    const spec = structuredClone(releases.get(name) as ServiceSpec);
    spec.task.placement.onDisconnect = dice.maybe(0.8, ['wait', 'stop', 'stop']);
    return deployOf(spec);
  };
  const scaleOf = (service: string, replicas: number): Request => ({
    type: 'scale',
    service,
    replicas: keeps.get(service)?.hasMate ? Math.min(replicas, 1) : replicas,
  });
  const host = (): string => dice.pick(hosts).name;
  const service = (): string => dice.pick(names);
  // Around the times after which a node is silent, down, and no longer waited for.
  const forMs = (): number =>
    (dice.chance(0.04) ? 70_000 : dice.pick([1500, 4000, 8000, 14_000, 25_000])) + dice.between(-700, 700);
  const makers: (() => Request | Fault | (Request | Fault)[])[] = [
    () => scaleOf(service(), dice.between(0, 6)),
    () => ({ type: dice.pick(['remove', 'restart', 'rollback']), service: service() }),
    () => {
      const key = dice.pick(['rack', 'disk']);
      return { type: 'label', host: host(), key, value: dice.maybe(0.85, LABELS[key]) };
    },
    () => ({ type: 'availability', host: host(), availability: dice.pick(['active', 'active', 'pause', 'drain']) }),
    () => {
      const at = dice.pick(['once', 'before-flush', 'after-flush', 'after-flush']);
      return { type: 'crash-manager', at, isSilent: dice.chance(0.3), forMs: dice.pick([200, 2000, forMs()]) };
    },
    () => ({ type: 'disk', is: dice.pick(['full', 'slow']), forMs: dice.pick([100, 1000, 8000]) }),
    () => ({ type: 'isolate-manager', forMs: forMs() }),
    () => {
      const way = dice.pick(['both', 'both', 'toManager', 'toAgent', 'slow']);
      return { type: 'partition', host: host(), way, forMs: forMs() };
    },
    () => ({ type: 'rebalance', service: service() }),
    // Replicas that were added while a node was paused leave something to even out.
    () => {
      const [name, crowded] = [host(), service()];
      const set = (availability: Availability): Request => ({ type: 'availability', host: name, availability });
      const scale = (replicas: number): Request => scaleOf(crowded, replicas);
      return [
        set('pause'),
        scale(0),
        scale(dice.between(3, 6)),
        set('active'),
        { type: 'rebalance', service: crowded },
      ];
    },
    () => ({ type: 'reset-connection', host: host() }),
    () => ({ type: 'end-agent', host: host(), how: dice.pick(['crash', 'crash', 'stop', 'upgrade']), forMs: forMs() }),
    () => ({ type: 'power-cut', host: host(), forMs: forMs() }),
    () => ({ type: 'engine', host: host(), is: dice.pick(['stopped', 'unreachable', 'refusing']), forMs: forMs() }),
    () => ({ type: 'kill-container', host: host(), index: dice.between(0, 5) }),
    () => ({ type: 'refit', host: host(), ...hardware(dice) }),
  ];
  // Each seed uses only some kinds, so that those meet each other often.
  const kinds: typeof makers = [() => deploy(service()), ...makers.filter(() => dice.chance(0.45))];
  // Long enough for a fenced task to be replaced.
  const exile = (): Fault => ({
    type: 'partition',
    host: host(),
    way: dice.pick(['both', 'toManager', 'toAgent']),
    forMs: dice.between(15_000, 32_000),
  });
  if (theme.disconnectRules > 0 && dice.chance(0.5)) kinds.push(exile, () => [exile(), changeRule(service())]);
  const afterMs = (): number => dice.between(0, dice.pick([10, 300, 300, 2000, 2000, 8000]));
  const first = names.map((name, index) => ({ afterMs: index === 0 ? 500 : afterMs(), ...deploy(name) }));
  const rest = Array.from({ length: dice.between(6, 20) }, () =>
    dice.chance(0.2) ? deploy(service()) : dice.pick(kinds)(),
  )
    .flat()
    .map((each) => ({ afterMs: each.type === 'rebalance' ? dice.between(1000, 6000) : afterMs(), ...each }));
  // As JSON, so that what a failure prints is all that there is to it.
  return JSON.parse(JSON.stringify({ family: 'placement', seed, hosts, operations: [...first, ...rest] }));
}
