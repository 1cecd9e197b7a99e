import { expect, test } from 'vitest';
import { removeNode } from '../../../../manager/core/commands/nodes.ts';
import { removeStack } from '../../../../manager/core/commands/stacks.ts';
import { advanceMove, beginMove, finishMove, undoMove } from '../../../../manager/core/commands/volumes/moves.ts';
import { putStandby, relocateStandby } from '../../../../manager/core/commands/volumes/standbys.ts';
import {
  chooseStandbyNode,
  dataFor,
  failoverRisks,
  failoverToCopy,
  whyNotAutomatic,
} from '../../../../manager/core/plan/failover.ts';
import { servicesHomedElsewhere } from '../../../../manager/core/secrets/homes.ts';
import { allLocations } from '../../../../manager/core/storage/locations.ts';
import { standbyView } from '../../../../manager/core/views/standbys.ts';
import { fullSet } from '../../../../manager/dispatcher/assignments.ts';
import { service, volume, World } from '../../world.ts';

const db = (standby = {}, more = {}) => service({ mounts: [volume('data')], own: { standby }, ...more });

/** The volume `data` is on n1. */
function worldWith(services, nodes = ['n1', 'n2', 'n3']) {
  const world = new World(nodes);
  for (const name of nodes) world.inventory(name, { volumes: name === 'n1' ? ['data'] : [] });
  world.deploy(services).settle();
  world.standby = () => world.state.volumes.standbyOf('demo_db');
  world.choose = (refusals = new Map()) => {
    const { nodeId, problem } = chooseStandbyNode(world.state, world.nowMs, world.standby(), refusals);
    world.run((tx) => relocateStandby(tx, world.standby(), nodeId));
    return problem ?? world.state.nodes.get(nodeId).name;
  };
  world.copy = () => {
    world.choose();
    const copy = {
      asOfMs: world.nowMs,
      pausedMs: 1,
      sentBytes: 1,
      sources: [{ name: 'data', bytes: 1 }],
      isLeased: true,
    };
    world.run((tx) => putStandby(tx, { ...world.standby(), copy }));
    return world;
  };
  world.beginFailover = () => {
    const { move } = failoverToCopy(world.state, world.nowMs, 'demo_db');
    world.run((tx) => beginMove(tx, { ...move, id: 'move', actor: 'ann' }));
  };
  world.failOver = () => {
    world.beginFailover();
    world.run((tx) => finishMove(tx, 'move', { copiedBytes: 0, warnings: [] }));
    world.settle();
  };
  world.places = () => allLocations(world.state).map(({ name, node, state }) => `${name} ${node} ${state}`);
  world.staleOn = () =>
    [...world.state.volumes.tables.staleArea.values()].map(({ nodeId }) => world.state.nodes.get(nodeId).name);
  return world;
}

test('a standby goes to a node that could run the service, and stays there through a reboot', () => {
  const world = worldWith({ db: db({}, { placement: { constraints: ['node.hostname != n2'] } }) }, [
    'n1',
    'n2',
    'n3',
    'n4',
  ]);
  expect(world.choose()).toBe('n3');
  world.down('n3').wait(300_000);
  expect(world.choose()).toBe('n3 is not answering');
  world.wait(300_000);
  expect(world.choose()).toBe('n4');
  expect(world.staleOn()).toEqual(['n3']);
  expect(world.state.journal).toEqual([]);
});

test('with no node that suits, each objection is told', () => {
  const world = worldWith({ db: db() }, ['n1', 'n2', 'n3', 'n4']);
  world.hello('n2', {}, '0.6.0').inventory('n3', { volumes: ['data'] });
  expect(world.choose(new Map([[world.node('n4').id, 'n4: no room']]))).toBe(
    'no other node can be its standby: n2 needs agent 0.10.0; n3 has another volume named data; n4: no room',
  );
});

test('a failover takes the project along, keeps the old copy as superseded, and reverses the direction', () => {
  const world = worldWith({ db: db(), web: service() }).copy();
  const { leaseId } = world.standby();
  expect(fullSet(world.state, world.node('n1').id).tasks.map(({ lease }) => lease?.id)).toEqual([leaseId, undefined]);
  world.down('n1').settle();
  world.failOver();
  expect([world.home(), world.home('demo_web')]).toEqual(['n2', 'n2']);
  expect(world.places()).toEqual(['data n1 superseded', 'data n2 present']);
  expect(world.standby()).toMatchObject({
    liveNodeId: world.node('n2').id,
    nodeId: world.node('n1').id,
    copy: undefined,
  });
  expect(world.standby().leaseId).not.toBe(leaseId);
  expect(() => world.beginFailover()).toThrow('n1, the standby of demo_db, is not answering');
});

test('a failover waits for no node that only said goodbye, and works after the node was removed', () => {
  const silent = worldWith({ db: db() }).copy().silence('n1');
  silent.failOver();
  expect(silent.home()).toBe('n2');

  const removed = worldWith({ db: db() }).copy();
  removed.run((tx) => removeNode(tx, 'n1', true, 'ann'));
  removed.failOver();
  expect([removed.home(), removed.choose()]).toEqual(['n2', 'n3']);
});

test('a failover that is undone after its copy may have been placed leaves that copy superseded', () => {
  const world = worldWith({ db: db() }).copy().down('n1');
  world.beginFailover();
  world.run((tx) => advanceMove(tx, 'move', 'placing'));
  world.run((tx) => undoMove(tx, 'move', 'n2 did not answer'));
  world.hello('n1').settle();
  expect([world.home(), ...world.places()]).toEqual(['n1', 'data n1 present', 'data n2 superseded']);
});

test('a copy from before the service had all its data is not promoted', () => {
  const world = worldWith({ db: db() }).copy();
  world.deploy({ db: db({}, { mounts: [volume('data'), volume('wal')] }) }).settle();
  expect(() => world.beginFailover()).toThrow('the copy on n2 is from before demo_db had wal');
});

test('only a copy within max_lag is promoted unattended', () => {
  const world = worldWith({ db: db({ failover: 'auto', maxLagMs: 60_000 }) });
  const objection = (afterMs) => whyNotAutomatic(world.state, world.standby(), world.nowMs + afterMs);
  expect(objection(0)).toBe('its standby has no whole copy yet');
  world.copy();
  expect(objection(60_000)).toBeUndefined();
  expect(objection(61_000)).toMatch(/older than max_lag, 1m, when the node was lost; "berth failover demo_db"/);
  expect(standbyView(world.state, world.state.services.get('demo_db'), world.nowMs + 5)).toMatchObject({
    node: 'n2',
    lagMs: 5,
  });
});

test("a manual standby on the manager's host has no lease, and a failover says that the service may still run", () => {
  const world = worldWith({ db: db() }, ['n1', 'n2']);
  world.run(({ state }) => state.nodes.put({ ...world.node('n2'), role: 'manager' }));
  world.copy().down('n1');
  expect(fullSet(world.state, world.node('n1').id).tasks[0].lease).toBeUndefined();
  expect(failoverRisks(world.state, world.nowMs, world.standby(), 'n1 is not answering')[1]).toContain(
    'may still be running on n1',
  );
});

test('removing the service removes the copies, unless they may be the last', () => {
  const world = worldWith({ db: db() }).copy().down('n1');
  world.run((tx) => removeStack(tx, 'demo', 'ann'));
  expect(world.staleOn()).toEqual([]);
  world.forceDeploy({ db: db() });
  world.failOver();
  expect(world.home()).toBe('n2');
  world.copy().run((tx) => removeStack(tx, 'demo', 'ann'));
  expect([world.standby(), world.staleOn()]).toEqual([undefined, ['n2', 'n1']]);
});

test('a volume that the service only reads is copied for it, and brings its writer under the lease if it has one', () => {
  const mounts = [volume('data'), volume('certs', { readOnly: true })];
  const world = worldWith({ db: db() });
  world
    .inventory('n1', { volumes: ['data', 'certs'] })
    .deploy({ db: db({}, { mounts }) })
    .settle();
  expect([world.choose(), dataFor(world.state, world.standby()).readOnly]).toEqual(['n2', ['certs']]);
  world.deploy({ renew: service({ image: 'acme', mounts: [volume('certs')] }) }, 'tls').settle();
  expect(world.standby().services).toEqual(['demo_db', 'tls_renew']);
});

test('a deploy during a failover takes neither its copy nor its lease away', () => {
  const world = worldWith({ db: db({ failover: 'auto' }) }, ['n1', 'n2']);
  world.run(({ state }) => state.nodes.put({ ...state.nodesByName.get('n2'), role: 'manager' }));
  world.copy().beginFailover();
  world.deploy({ db: db({ failover: 'manual' }) });
  expect(world.standby().isLeased).toBe(true);
  world.deploy({ db: service({ mounts: [volume('data')] }) });
  expect(world.standby().isLeased).toBe(true);
  expect(world.staleOn()).toEqual([]);
  world.run((tx) => undoMove(tx, 'move', 'it was cancelled'));
  expect(world.standby()).toBeUndefined();
});

test('a service with a standby is not scaled up', () => {
  expect(() => worldWith({ db: db() }).scale({ demo_db: 2 })).toThrow(
    'demo_db has x-berth.standby, which needs one replica',
  );
});

test("after a failover, a deploy from the project's folder goes on binding it, and sends no copies", () => {
  const world = worldWith({ db: db() });
  const placement = { projectNodeId: world.node('n1').id };
  world.deploy({ db: db({}, { placement }) }).settle();
  world.copy().down('n1').failOver();
  expect([world.home(), servicesHomedElsewhere(world.state, 'demo', placement.projectNodeId)]).toEqual(['n2', []]);
});

test('a service whose data is still being copied off a drained node does not follow its project without it', () => {
  const world = new World(['n1', 'n2']);
  world.inventory('n1', { volumes: ['data', 'cache'] }).inventory('n2', { volumes: [] });
  world.deploy({ db: db(), cache: service({ mounts: [volume('cache')], own: { standby: {} } }) }).settle();
  const [fromNodeId, toNodeId] = ['n1', 'n2'].map((name) => world.node(name).id);
  const finish = (id) => {
    world.run((tx) => advanceMove(tx, id, 'stopping'));
    world.settle().run((tx) => finishMove(tx, id, { copiedBytes: 0, warnings: [] }));
    world.settle();
  };
  for (const [id, name] of Object.entries({ data: 'demo_db', cache: 'demo_cache' })) {
    const staged = { kind: 'failover', stagingId: id, step: 'copying', sources: [{ name: id, bytes: 1 }] };
    world.run((tx) =>
      beginMove(tx, { id, actor: 'ann', volumes: [id], services: [name], fromNodeId, toNodeId, staged }),
    );
  }
  world.run((tx) => tx.state.nodes.put({ ...world.node('n1'), availability: 'drain' }));
  finish('cache');
  expect([world.home('demo_db'), world.home('demo_cache')]).toEqual(['n1', 'n2']);
  finish('data');
  expect([world.home('demo_db'), world.home('demo_cache')]).toEqual(['n2', 'n2']);
});
