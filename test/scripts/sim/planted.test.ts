import { afterEach, expect, test, vi } from 'vitest';
import { Keeper } from '../../../agent/hooks/leases/keeper.ts';
import { Copies } from '../../../agent/hooks/volumes/copies.ts';
import { DuplicateWriters } from '../../../agent/hooks/volumes/duplicate-writers.ts';
import { FirstWrites } from '../../../agent/hooks/volumes/first-writes.ts';
import { SeenData } from '../../../agent/hooks/volumes/seen-data.ts';
import { Staging } from '../../../agent/hooks/volumes/staging/index.ts';
import { Passes } from '../../../agent/hooks/volumes/staging/passes.ts';
import { Placer } from '../../../agent/hooks/volumes/staging/placing.ts';
import { Lease } from '../../../agent/reconciler/lease.ts';
import { Reconciler } from '../../../agent/reconciler/reconciler.ts';
import { Rollout } from '../../../manager/core/orchestrator/rollout.ts';
import { Slot } from '../../../manager/core/orchestrator/slot.ts';
import { DataAffinityFinder } from '../../../manager/core/scheduler/affinity/data-affinity.ts';
import { devices } from '../../../manager/core/scheduler/filters/devices.ts';
import { distinctHosts } from '../../../manager/core/scheduler/filters/distinct-hosts.ts';
import { distinctProperty } from '../../../manager/core/scheduler/filters/distinct-property.ts';
import { hostPorts } from '../../../manager/core/scheduler/filters/host-ports.ts';
import { maxReplicas } from '../../../manager/core/scheduler/filters/max-replicas.ts';
import { resources } from '../../../manager/core/scheduler/filters/resources.ts';
import { Table } from '../../../manager/core/state/table.ts';
import { retire } from '../../../manager/core/state/tasks.ts';
import { Work } from '../../../manager/core/state/work.ts';
import { RestoreGuard } from '../../../manager/dispatcher/restore-guard.ts';
import { Loop } from '../../../manager/loop.ts';
import { Leases } from '../../../manager/workers/volumes/leases.ts';
import { StandbyWorker } from '../../../manager/workers/volumes/standby.ts';
import { dataScenarioOf } from '../../../scripts/sim/data/scenario.ts';
import { run } from '../../../scripts/sim/run.ts';
import { scenarioOf } from '../../../scripts/sim/scenario.ts';
import { describeFailure, shrink } from '../../../scripts/sim/shrink.ts';
import { afterFirstCopy, cutOff, isolated, PROJECT } from './standby-scenarios.ts';

const MAX_SEEDS = 1000;
const MAX_WRITTEN_SEEDS = 4;

afterEach(() => vi.restoreAllMocks());

/** Replaces a method with one that gets the original, bound, before the arguments. */
function wrap(owner, name, wrapper) {
  const original = owner[name];
  vi.spyOn(owner, name).mockImplementation(function (...args) {
    return wrapper.call(this, original.bind(this), ...args);
  });
}

/** The filter sees every node as empty. */
function blind(filter) {
  const empty = (offer) => ({ ...offer, taken: new Map(), takenOn: () => new Map() });
  wrap(filter, 'checks', (checks, spec, state) =>
    checks(spec, state).map((check) => ({
      ...check,
      test: (offer) => check.test(empty(offer)),
      grant: check.grant && ((offer) => check.grant(empty(offer))),
    })),
  );
}

/** The loop commits through `commit(store, writes)`. */
function commitWith(commit) {
  wrap(Loop.prototype, 'runBatch', function (runBatch, batch) {
    this.realStore ??= this.parts.store;
    this.parts.store = { commit: (writes) => commit(this.realStore, writes) };
    return runBatch(batch);
  });
}

/** Each record goes through `change(record, before)` on its way into the state. */
function alter(change) {
  wrap(Table.prototype, 'put', function (put, record) {
    return put(change(record, this.get(record.id)) ?? record);
  });
}

const startedAtOnce = (task) => (task.desired === 'ready' ? { ...task, desired: 'running' } : task);

async function firstToBreak(invariant, family = scenarioOf, seeds = MAX_SEEDS) {
  for (let seed = 1; seed <= seeds; seed++) {
    const scenario = family(seed);
    const { violation } = await run(scenario);
    if (violation?.invariant === invariant) return { scenario, violation };
    // The spies remember every call.
    vi.clearAllMocks();
  }
  return undefined;
}

test.for([
  ['memory', 'reservations are not added up', () => blind(resources)],
  ['host-port', 'ports in use are not seen', () => blind(hostPorts)],
  ['replica-cap', 'replicas on a node are not counted', () => blind(maxReplicas)],
  ['distinct', 'distinct_hosts sees no other task', () => blind(distinctHosts)],
  ['distinct', 'distinct_property sees no other task', () => blind(distinctProperty)],
  ['device', 'every GPU looks free', () => blind(devices)],
  [
    'data',
    'no slot is pinned',
    () => wrap(Table.prototype, 'put', (put, record) => (record.nodeName && record.slot ? record : put(record))),
  ],
  [
    'apart',
    'a task is placed without regard to its group',
    () => wrap(DataAffinityFinder.prototype, 'withGroupInstance', () => undefined),
  ],
  [
    'parallelism',
    'every slot that is ready gets a turn',
    () =>
      wrap(Rollout.prototype, 'switchOver', function (switchOver, stages) {
        this.turnsTaken = -Infinity;
        switchOver(stages);
      }),
  ],
  [
    'second-copy',
    "an agent's lease never lapses",
    () => wrap(Lease.prototype, 'renew', (renew, askedAtMs) => renew(askedAtMs, 1e9)),
  ],
  [
    'second-copy',
    'a successor under on_disconnect: wait starts at once',
    () => alter((task) => (task.spec?.placement.onDisconnect === 'wait' ? startedAtOnce(task) : undefined)),
  ],
  [
    'global',
    'a successor starts without waiting its turn',
    () => alter((task) => (task.slot === task.nodeId ? startedAtOnce(task) : undefined)),
  ],
  [
    'job',
    'a job that has completed is given a new task',
    () =>
      wrap(Slot.prototype, 'reconcileSingle', function (reconcileSingle, current) {
        if (current.status.state === 'complete') retire(this.tx, current, 'it has completed');
        else reconcileSingle(current);
      }),
  ],
  ['stuck-update', 'nothing wakes a service whose wait is over', () => wrap(Loop.prototype, 'wake', () => undefined)],
  [
    'acknowledged',
    'a change to a node is answered and never written',
    () =>
      commitWith((store, writes) =>
        store.commit(writes.filter(({ value }) => !value?.includes('"availability":"drain"'))),
      ),
  ],
  [
    'durable',
    'agents are told before the flush',
    () => commitWith(async (store, writes) => void store.commit(writes).catch(() => undefined)),
  ],
  [
    'backwards',
    'a task whose container restarts is starting again',
    () =>
      alter((task, before) =>
        before?.status?.up && task.status.state === 'running' && !task.status.up
          ? { ...task, status: { ...task.status, state: 'starting' } }
          : undefined,
      ),
  ],
  [
    'throws',
    'a decision takes it that every task has a node',
    () =>
      wrap(
        Work.prototype,
        'addChange',
        (add, change) => add(change) ?? (change.after?.slot && change.after.nodeId.length),
      ),
  ],
  [
    'missing',
    'room that is given up wakes no waiting task',
    () =>
      wrap(Work.prototype, 'addChange', function (add, change) {
        add(change);
        this.roomier.clear();
      }),
  ],
  [
    'stray',
    'an agent ignores the tasks that leave its set',
    () => wrap(Reconciler.prototype, 'assign', (assign, change) => assign({ ...change, removed: [] })),
  ],
])('"%s" is caught when %s', { timeout: 120_000 }, async ([invariant, , plant]) => {
  plant();
  expect(await firstToBreak(invariant)).toBeDefined();
});

/** A written scenario with no standby, for a bug that random ones are slow to find. */
const written = (place, operations) => (seed) =>
  afterFirstCopy(seed, operations, { ...PROJECT, place, standby: undefined });

const skip = (owner, name) => wrap(owner, name, async () => undefined);

test.for([
  [
    'empty-start',
    'an agent starts a task without checking its disks',
    () => skip(SeenData.prototype, 'guard'),
    written('disk', [
      { type: 'unmount', host: 'n1', mountPoint: '/mnt/disk', forMs: 20_000, afterMs: 0 },
      { type: 'power-cut', host: 'n1', forMs: 1500, afterMs: 1000 },
    ]),
  ],
  [
    'empty-start',
    'no anonymous volume is said to be written to',
    () =>
      wrap(FirstWrites.prototype, 'amend', (amend, ...args) => {
        const report = amend(...args);
        return report && { ...report, volumes: report.volumes?.map((each) => ({ ...each, isWritten: false })) };
      }),
    written('anonymous', [{ type: 'availability', host: 'n1', availability: 'drain', afterMs: 20_000 }]),
  ],
  ['second-writer', 'an agent starts a task beside any container', () => skip(DuplicateWriters.prototype, 'guard')],
  [
    'data-loss',
    'a store that was put back is trusted, and an agent mounts any copy',
    () => {
      wrap(RestoreGuard.prototype, 'check', () => undefined);
      skip(Copies.prototype, 'guard');
      skip(Copies.prototype, 'mark');
    },
    written('volume', [
      { type: 'move', stack: 'a', index: 0, to: 0, afterMs: 0 },
      { type: 'copy-store-back', forMs: 500, afterMs: 15_000 },
    ]),
  ],
  [
    'overreach',
    'a stack forgets which files it came from',
    () => alter((record) => record.source?.files && { ...record, source: { ...record.source, files: [] } }),
  ],
])('"%s" is caught when %s', { timeout: 120_000 }, async ([invariant, , plant, family]) => {
  plant();
  expect(await firstToBreak(invariant, family ?? dataScenarioOf, family && MAX_WRITTEN_SEEDS)).toBeDefined();
});

const LOST = [{ type: 'lose-host', stack: 'a', afterMs: 0 }];

test.for([
  [
    'torn-copy',
    'the last pass pauses nothing',
    LOST,
    () => wrap(Passes.prototype, 'whilePaused', (whilePaused, _writers, ...rest) => whilePaused([], ...rest)),
  ],
  [
    'torn-copy',
    'a copy is said to be newer than it is',
    LOST,
    () => wrap(Passes.prototype, 'stage', async (stage, ...args) => ({ ...(await stage(...args)), afterMs: 9000 })),
  ],
  [
    'split-brain',
    'a failover waits for no lease',
    [...isolated(30_000), { type: 'failover', stack: 'a', isForced: true, afterMs: 7000 }],
    () => skip(Leases.prototype, 'awaitEnd'),
  ],
  [
    'max-lag',
    'a lost service is taken to have stopped long ago',
    [cutOff(60_000), { type: 'power-cut', host: 'n1', forMs: 30_000, afterMs: 35_000 }],
    () => {
      wrap(Leases.prototype, 'tell', async (tell, ...args) => {
        const ages = await tell(...args);
        return { ...ages, runningMs: ages.runningMs < 15_000 ? ages.runningMs : 1e6 };
      });
      wrap(Leases.prototype, 'ownAgesOf', () => ({ renewedMs: 1e6, runningMs: 1e6 }));
    },
  ],
  [
    'data-loss',
    'an old copy is not set aside',
    [...isolated(25_000), { type: 'failover', stack: 'a', afterMs: 45_000 }],
    () => skip(Placer.prototype, 'setAside'),
  ],
  [
    'left-behind',
    'the manager forgets what a failover has left',
    isolated(40_000),
    () => wrap(Table.prototype, 'put', (put, record) => (record.what === 'original' ? record : put(record))),
  ],
  [
    'needless-stop',
    'a keeper asks only the manager',
    [{ type: 'crash-manager', at: 'once', forMs: 30_000, afterMs: 0 }],
    () =>
      wrap(Keeper.prototype, 'renew', function (renew, ...args) {
        this.parts.askStandby = async () => false;
        renew(...args);
      }),
  ],
  [
    'needless-stop',
    "the manager doesn't ask the standby whether a silent service runs",
    [cutOff(40_000)],
    () =>
      wrap(Leases.prototype, 'agesOf', async function (agesOf, standby) {
        await agesOf(standby);
        return this.ownAgesOf(standby);
      }),
  ],
  ['no-failover', 'nothing fails over by itself', LOST, () => skip(StandbyWorker.prototype, 'failOverUnattended')],
  [
    'no-standby',
    'an old copy is never replaced',
    LOST,
    () => wrap(Placer.prototype, 'check', (check, sources) => check(sources, 'nothing')),
  ],
  [
    'stray',
    'no staging area is removed',
    [
      { type: 'up', project: { ...PROJECT, standby: undefined }, afterMs: 0 },
      { type: 'move', stack: 'a', index: 0, to: 0, afterMs: 3000 },
    ],
    () => skip(Staging.prototype, 'discard'),
  ],
])('"%s" is caught when %s', { timeout: 120_000 }, async ([invariant, , operations, plant]) => {
  plant();
  expect(await firstToBreak(invariant, (seed) => afterFirstCopy(seed, operations), MAX_WRITTEN_SEEDS)).toBeDefined();
});

test('a failure is shrunk to a few operations, which are printed with the seed', { timeout: 120_000 }, async () => {
  blind(resources);
  const { scenario, violation } = await firstToBreak('memory');
  const shrunk = await shrink(scenario, violation);
  expect(shrunk.operations.length).toBeLessThanOrEqual(3);
  expect((await run(shrunk)).violation.invariant).toBe('memory');
  const text = await describeFailure(scenario, violation);
  expect(text).toContain(`seed ${scenario.seed} breaks "memory"`);
  expect(text).toContain(JSON.stringify(shrunk.operations[0]));
});
