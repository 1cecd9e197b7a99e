import { afterEach, expect, test, vi } from 'vitest';
import { Copies } from '../../../agent/hooks/volumes/copies.ts';
import { DuplicateWriters } from '../../../agent/hooks/volumes/duplicate-writers.ts';
import { FirstWrites } from '../../../agent/hooks/volumes/first-writes.ts';
import { SeenData } from '../../../agent/hooks/volumes/seen-data.ts';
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
import { dataScenarioOf } from '../../../scripts/sim/data/scenario.ts';
import { run } from '../../../scripts/sim/run.ts';
import { scenarioOf } from '../../../scripts/sim/scenario.ts';
import { describeFailure, shrink } from '../../../scripts/sim/shrink.ts';

const MAX_SEEDS = 1000;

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

async function firstToBreak(invariant, family = scenarioOf) {
  for (let seed = 1; seed <= MAX_SEEDS; seed++) {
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

const skip = (owner, name) => wrap(owner, name, async () => undefined);

test.for([
  ['empty-start', 'an agent starts a task without checking its disks', () => skip(SeenData.prototype, 'guard')],
  [
    'empty-start',
    'no anonymous volume is said to be written to',
    () =>
      wrap(FirstWrites.prototype, 'amend', (amend, ...args) => {
        const report = amend(...args);
        return report && { ...report, volumes: report.volumes?.map((each) => ({ ...each, isWritten: false })) };
      }),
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
  ],
  [
    'overreach',
    'a stack forgets which files it came from',
    () => alter((record) => record.source?.files && { ...record, source: { ...record.source, files: [] } }),
  ],
])('"%s" is caught when %s', { timeout: 120_000 }, async ([invariant, , plant]) => {
  plant();
  expect(await firstToBreak(invariant, dataScenarioOf)).toBeDefined();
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
