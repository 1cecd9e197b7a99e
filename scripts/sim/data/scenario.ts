import type { StandbyConfig } from '../../../shared/model/copies.ts';
import type { Availability } from '../../../shared/model/node.ts';
import { Dice } from '../dice.ts';
import { DISK, SHARE } from '../fakes/storage.ts';
import type { HostPlan } from '../host.ts';
import type { Fault } from '../scenario.ts';

/** Where a stack's `db` has its data. `library` is a folder that was filled beforehand, and that it only reads. */
export type Place = 'volume' | 'two-volumes' | 'anonymous' | 'folder' | 'disk' | 'share' | 'library';

/** A Compose file with a `db` and a stateless `web`. */
export interface Project {
  stack: string;
  place: Place;
  /** Names its volumes and folders. */
  data: string;
  /** A new one replaces the containers. */
  revision: number;
  replicas: number | 'global';
  order?: 'start-first' | undefined;
  /** Its services stay on one node. */
  together?: true | undefined;
  standby?: StandbyConfig | undefined;
}

/** With `isForced`, the user repeats the command with `--force` if it is refused for its risks. */
type Change = { isForced: boolean } & (
  | { type: 'up'; project: Project; only?: 'db' | 'web' | undefined; pulls?: boolean }
  | { type: 'scale'; stack: string; replicas: number }
  | { type: 'rollback'; stack: string }
);

/** A command for a volume or folder goes to the stack's `index`th, among those that the hosts have then. */
export type Command =
  | Change
  | { type: 'up-other-project' | 'remove' | 'restart'; stack: string }
  | { type: 'move' | 'use-original'; stack: string; index: number; to: number }
  | { type: 'cancel-move' | 'unpin' | 'volume-rm' | 'volume-forget'; stack: string; index: number }
  | { type: 'availability'; host: string; availability: Availability }
  | { type: 'node-rm'; host: string }
  | { type: 'empty'; host: string }
  | { type: 'failover'; stack: string; isForced: boolean }
  | { type: 'confirm' };

/** What happens to the machines behind Berth's back. */
export type Event =
  | { type: 'compose-up'; host: string; project: Project; forMs: number }
  | { type: 'move-tags' | 'backup' | 'stop-leftovers' }
  | { type: 'restore' | 'copy-store-back' | 'wipe-cluster'; forMs: number }
  | { type: 'wipe-agent'; host: string; rejoin: 'replacing' | 'same-name' | 'new-name'; forMs: number }
  | { type: 'cut-peers'; host: string; way: 'both' | 'toPeers' | 'fromPeers'; forMs: number }
  /** The host that runs the stack's database loses its power, for longer than any other fault lasts. */
  | { type: 'lose-host'; stack: string }
  | { type: 'unmount'; host: string; mountPoint: typeof DISK | typeof SHARE; forMs: number };

type Step = Command | Event | Fault;
export type DataOperation = Step & { afterMs: number };

export interface DataScenario {
  family: 'data';
  seed: number;
  hosts: HostPlan[];
  /** The second disk and the share are in /etc/fstab. */
  hasFstab: boolean;
  operations: DataOperation[];
}

const PLACES: Place[] = ['volume', 'two-volumes', 'anonymous', 'folder', 'disk', 'share', 'library'];
const MOVABLE: Place[] = ['volume', 'volume', 'two-volumes', 'anonymous', 'folder'];
const WITH_STANDBY: Place[] = [...MOVABLE, 'two-volumes', 'disk'];

export function dataScenarioOf(seed: number): DataScenario {
  const dice = new Dice(`data scenario ${seed}`);
  const topic = dice.pick(['standbys', 'standbys', 'moves', 'moves', 'anything']);
  const hosts = Array.from({ length: dice.pick([2, 2, 3]) }, (_, index) => ({
    ...{ name: `n${index + 1}`, labels: {} },
    ...{ isOld: false, memoryGib: 8, gpus: 0 },
    isManager: index === 0 && dice.chance(0.4),
    lacksRsync: dice.chance(topic === 'standbys' ? 0.03 : 0.25),
  }));
  const standby = (): StandbyConfig => ({
    everyMs: dice.pick([4000, 10_000]),
    failover: dice.pick(['auto', 'auto', 'manual']),
    maxLagMs: dice.pick([12_000, undefined]),
    maxPauseMs: dice.maybe(0.15, [1000]),
  });
  const places = { standbys: WITH_STANDBY, moves: MOVABLE, anything: PLACES }[topic];
  const projects = new Map(
    ['a', 'b'].slice(0, dice.pick([1, 1, 2])).map((stack): [string, Project] => {
      const [place, order] = [dice.pick(places), dice.maybe(0.15, ['start-first'])];
      return [
        stack,
        {
          stack,
          place,
          data: 'data',
          revision: 0,
          replicas: 1,
          together: seed % 2 === 0 || undefined,
          order: place === 'share' ? undefined : order,
          standby: dice.chance(topic === 'standbys' ? 0.85 : 0.05) ? standby() : undefined,
        },
      ];
    }),
  );
  let revision = 0;
  const host = (): string => dice.pick(hosts).name;
  const stack = (): string => dice.pick([...projects.keys()]);
  const project = (): Project => projects.get(stack()) as Project;
  const forMs = (): number => dice.pick([1500, 4000, 14_000, 25_000]) + dice.between(-700, 700);
  const volume = (): { stack: string; index: number } => ({ stack: stack(), index: dice.between(0, 5) });
  const up = (next: Project, isForced = dice.chance(0.4)): Extract<Step, { type: 'up' }> => ({
    type: 'up',
    project: next,
    isForced,
  });
  /** The user keeps an edit of the file that they are ready to force. */
  const edit = (change: Partial<Project>): Step => {
    const step = up({ ...project(), ...change });
    if (step.isForced) projects.set(step.project.stack, step.project);
    return step;
  };
  const drain = (name = host()): Step[] =>
    (['drain', 'active'] as const).map((availability) => ({ type: 'availability', host: name, availability }));
  const move = (type: 'move' | 'use-original' = 'move'): Step => ({ type, ...volume(), to: dice.between(0, 1) });
  const empty = (name = host()): Step[] => [
    { type: 'empty', host: name },
    { type: 'availability', host: name, availability: 'active' },
  ];
  const failover = (): Step => ({ type: 'failover', stack: stack(), isForced: dice.chance(0.7) });
  /** Most of these outlast a lease. */
  const longMs = (): number => dice.pick([8000, 17_000, 24_000, 45_000]) + dice.between(-2000, 2000);
  const cutPeers = (name = host(), ms = longMs()): Step => ({
    type: 'cut-peers',
    host: name,
    way: dice.pick(['both', 'both', 'toPeers', 'fromPeers']),
    forMs: ms,
  });
  const loss = (name = host(), ms = longMs()): Step[] => {
    const partition: Step = { type: 'partition', host: name, way: dice.pick(['both', 'both', 'toAgent']), forMs: ms };
    return dice.pick<Step[]>([
      [{ type: 'power-cut', host: name, forMs: ms }],
      [partition],
      [partition, cutPeers(name, ms)],
      [cutPeers(name, ms), partition],
      [{ type: 'end-agent', host: name, how: 'crash', forMs: ms }, cutPeers(name, ms)],
      [{ type: 'engine', host: name, is: dice.pick(['stopped', 'unreachable']), forMs: ms }],
    ]);
  };
  /** Copies go through the manager, so a host that is cut off from it alone runs on, ever further ahead of its standby. */
  const lossWhileBehind = (name = host()): (Step & { afterMs?: number })[] => [
    { type: 'partition', host: name, way: 'both', forMs: 45_000 },
    { type: 'power-cut', host: name, forMs: longMs(), afterMs: dice.between(5000, 40_000) },
  ];
  const again = (): Step[] => [...projects.values()].map((each) => up(each));
  const putBack = (): Step[] => [
    { type: dice.pick(['restore', 'copy-store-back']), forMs: dice.pick([500, 500, forMs()]) },
    ...(dice.chance(0.8) ? [{ type: 'confirm' } as const] : []),
  ];
  const wipesCluster = dice.chance(0.12);
  const makers: (() => Step | Step[])[] = [
    () => ({ ...up({ ...project(), revision: ++revision }), only: dice.maybe(0.5, ['db', 'web']) }),
    () => [{ type: 'move-tags' }, { ...up(project()), pulls: dice.chance(0.3) }],
    () => edit(dice.pick([{ data: dice.pick(['data', 'renamed']) }, { place: dice.pick(MOVABLE) }])),
    () => edit({ replicas: dice.pick([1, 2, 'global']) }),
    // A copy of the file, under another name and on the same data.
    () => up({ ...project(), stack: `${stack()}twin` }),
    () => ({ type: 'scale', stack: stack(), replicas: dice.pick([0, 1, 1, 2]), isForced: dice.chance(0.3) }),
    () => ({ type: 'rollback', stack: stack(), isForced: dice.chance(0.4) }),
    () => ({ type: dice.pick(['up-other-project', 'restart']), stack: stack() }),
    () => [{ type: 'remove', stack: stack() }, ...again()],
    () => ({ type: dice.pick(['unpin', 'volume-rm', 'volume-forget']), ...volume() }),
    () => drain(),
    () => ({ type: 'node-rm', host: host() }),
    () => ({ type: 'backup' }),
    putBack,
    () => [
      { type: 'wipe-agent', host: host(), rejoin: dice.pick(['replacing', 'same-name', 'new-name']), forMs: forMs() },
      { type: 'stop-leftovers' },
    ],
    () => {
      const [name, mountPoint] = [host(), project().place === 'share' ? SHARE : DISK] as const;
      const reboot: Step[] = dice.chance(0.7) ? [{ type: 'power-cut', host: name, forMs: 1500 }] : [];
      return [{ type: 'unmount', host: name, mountPoint, forMs: 8000 + forMs() }, ...reboot];
    },
    () => ({
      type: 'crash-manager',
      at: dice.pick(['once', 'before-flush', 'after-flush']),
      isSilent: dice.chance(0.3),
      forMs: dice.pick([200, 2000, forMs()]),
    }),
    () => ({ type: 'disk', is: dice.pick(['full', 'slow']), forMs: dice.pick([100, 1000, 8000]) }),
    () => ({
      type: 'partition',
      host: host(),
      way: dice.pick(['both', 'toManager', 'toAgent', 'slow']),
      forMs: forMs(),
    }),
    () => ({ type: 'end-agent', host: host(), how: dice.pick(['crash', 'stop']), forMs: forMs() }),
    () => ({ type: 'power-cut', host: host(), forMs: forMs() }),
    () => ({ type: 'engine', host: host(), is: dice.pick(['stopped', 'unreachable', 'refusing']), forMs: forMs() }),
    () => ({ type: 'kill-container', host: host(), index: dice.between(0, 5) }),
  ];
  /** Once a move has had time to end, the user tries two of the stack's volumes. The live one is refused. */
  const removeOriginal = ({ stack: name, index } = volume()): (Step & { afterMs: number })[] => [
    { type: 'volume-rm', stack: name, index, afterMs: 8000 },
    { type: 'volume-rm', stack: name, index: index + 1, afterMs: 500 },
  ];
  const ofMoves: typeof makers = [
    () => move(),
    () => move(),
    () => empty(),
    () => [move(), { type: 'cancel-move', ...volume() }],
    () => [move(), move('use-original')],
    () => [move(), ...removeOriginal(), move()],
    () => [
      ...dice.pick<Step[]>([
        [{ type: 'backup' }, move()],
        [move(), { type: 'backup' }],
      ]),
      ...putBack(),
    ],
  ];
  /** Anything else, timed to fall within a failover that begins after `waitMs`. */
  const amidFailover = (waitMs: number): (Step & { afterMs?: number })[] =>
    [dice.pick([...makers, () => edit({ standby: undefined })])()]
      .flat()
      .map((step, index) => (index > 0 ? step : { ...step, afterMs: waitMs + dice.between(0, waitMs / 2 + 2000) }));
  const ofStandbys: typeof makers = [
    failover,
    () => loss(),
    () => loss(),
    () => [...loss(), failover()],
    () => [...loss(), failover()],
    () => [failover(), ...loss()],
    () => lossWhileBehind(),
    () => [...loss(), ...amidFailover(13_000)],
    () => [...loss(), failover(), ...amidFailover(0)],
    () => [failover(), ...amidFailover(0)],
    () => [...(dice.chance(0.5) ? loss() : []), failover(), { type: 'cancel-move', ...volume() }],
    () => ({ type: 'crash-manager', at: 'once', isSilent: dice.chance(0.3), forMs: longMs() }),
    () => cutPeers(),
    () => dice.pick([drain, empty])(),
    () => move(),
    () => edit({ standby: dice.chance(0.5) ? standby() : undefined }),
  ];
  const ofTopic = { standbys: ofStandbys, moves: ofMoves, anything: [] }[topic];
  // Each seed uses only some kinds, so that those meet each other often.
  const kinds: typeof makers = [drain, ...makers.filter(() => dice.chance(0.35))];
  if (wipesCluster) kinds.push(() => [{ type: 'wipe-cluster', forMs: 500 }, ...again(), { type: 'stop-leftovers' }]);
  const compose = project();
  const isFromCompose = dice.chance(0.2) && compose.place !== 'library';
  const first: DataOperation[] = [
    ...(isFromCompose
      ? [{ afterMs: 1000, type: 'compose-up', host: host(), project: compose, forMs: forMs() } as const]
      : []),
    ...again().map((step) => ({ ...step, afterMs: 1500 })),
    { type: 'backup', afterMs: dice.between(0, 4000) + (topic === 'standbys' ? 3000 : 0) },
  ];
  const rest = Array.from({ length: dice.between(4, 10) }, () =>
    dice.pick(dice.chance({ standbys: 0.55, moves: 0.35, anything: 0 }[topic]) ? ofTopic : kinds)(),
  )
    .flat()
    .map((step) => ({ afterMs: dice.between(0, dice.pick([300, 2000, 5000, 10_000])), ...step }));
  if (topic === 'standbys' && dice.chance(0.3))
    rest.push({ type: 'lose-host', stack: stack(), afterMs: dice.pick([5000, 40_000]) });
  // With no /etc/fstab, a new cluster can't tell a disk that is missing from a folder that has yet to be made.
  const hasFstab = wipesCluster || dice.chance(0.5);
  return JSON.parse(JSON.stringify({ family: 'data', seed, hosts, hasFstab, operations: [...first, ...rest] }));
}
