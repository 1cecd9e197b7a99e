import { describe, expect, test } from 'vitest';
import { stopServices } from '../../../../manager/core/commands/stacks.ts';
import { putStandby } from '../../../../manager/core/commands/volumes/standbys.ts';
import { addChannel, removeChannel } from '../../../../manager/core/notifications/channels.ts';
import { MAX_QUEUED_MESSAGES, reviewIncidents } from '../../../../manager/core/notifications/incidents.ts';
import { noteAttempt } from '../../../../manager/core/snapshots/schedule.ts';
import { CLUSTER_STATE } from '../../../../manager/core/state/snapshots.ts';
import { NOT_FAILED_OVER } from '../../../../manager/core/state/volumes.ts';
import { GiB, on, service, volume, World } from '../../world.ts';
import { HOUR, withSnapshots } from '../snapshots/support.ts';

const MINUTE = 60_000;

/** A world with a channel that takes no message, so that its queue is all that has been told. */
class Watched extends World {
  disks = new Map();
  store = [];
  read = 0;

  constructor(nodes = undefined) {
    super(nodes);
    this.do(addChannel, { name: 'hook', format: 'webhook', host: 'host', sealedUrl: '' });
  }

  /** Lets time pass, and gives the new messages. */
  toldIn(ms) {
    for (let passed = 0; passed < ms; passed += 3000)
      this.live(3000).run((tx) => reviewIncidents(tx, this.disks, this.store));
    const news = this.state.notifications.queueOf('hook').filter(({ serial }) => serial > this.read);
    this.read = news.at(-1)?.serial ?? this.read;
    return news.map(({ notification: { status, title, message } }) => `${status}: ${title}\n${message}`);
  }

  titlesIn(ms) {
    return this.toldIn(ms).map((text) => text.split('\n')[0]);
  }

  /** The service's task exits, as often as that in a row, and waits to be restarted. */
  crash(name, crashes, reason = 'exited with code 1') {
    const { id, status } = this.state.tasks.get(this.ids(name)[0]);
    return this.report(id, { ...status, up: false, crashes, reason: `${reason}; restarting` });
  }

  restart(name) {
    const { id, status } = this.state.tasks.get(this.ids(name)[0]);
    return this.report(id, {
      ...status,
      up: true,
      crashes: 0,
      reason: undefined,
      restarts: (status.restarts ?? 0) + 1,
    });
  }
}

const running = (services) => new Watched().deploy(services).settle();

test('a healthy cluster, an update, a stop and a single crash are no news', () => {
  const world = running({ web: service({ replicas: 3 }), db: service() });
  expect(world.deploy({ web: service({ replicas: 3, image: 'box:2' }), db: service() }).toldIn(MINUTE)).toEqual([]);
  expect(world.crash('demo_db', 1).restart('demo_db').toldIn(MINUTE)).toEqual([]);
  expect(world.do(stopServices, ['demo']).toldIn(5 * MINUTE)).toEqual([]);
});

describe('a node', () => {
  test('that is lost with thirty services is one message, and so is its return', () => {
    const services = Array.from({ length: 30 }, (_, at) => [
      `s${at}`,
      service(at < 2 ? { placement: on('n1') } : { replicas: 3 }),
    ]);
    const world = running({ ...Object.fromEntries(services), agent: service({ mode: 'global' }) });
    expect(world.down('n1').toldIn(15 * MINUTE)).toEqual([
      expect.stringMatching(
        /^firing: n1 is down\n.*\nNot running yet: demo_s0, demo_s1\.\nRunning elsewhere: .*\nNext: /,
      ),
    ]);
    expect(world.hello('n1').titlesIn(5 * MINUTE)).toEqual(['resolved: n1 is back']);
  });

  test('explains the crashes of what needs it, until that has had time to recover', () => {
    const dependsOn = [{ service: 'db', condition: 'started', required: true }];
    const world = running({
      db: service({ placement: on('n1') }),
      app: service({ placement: on('n2'), own: { dependsOn } }),
    });
    expect(
      world
        .down('n1')
        .crash('demo_app', 9)
        .titlesIn(15 * MINUTE),
    ).toEqual(['firing: n1 is down']);
    expect(world.hello('n1').titlesIn(MINUTE)).toEqual(['resolved: n1 is back']);
    expect(world.restart('demo_app').toldIn(5 * MINUTE)).toEqual([]);
  });

  test('that stays away does not silence the rest of a stack for good', () => {
    const world = running({ db: service({ placement: on('n1') }), other: service({ placement: on('n2') }) });
    expect(
      world
        .down('n1')
        .crash('demo_other', 9)
        .titlesIn(5 * MINUTE),
    ).toEqual(['firing: n1 is down']);
    expect(world.titlesIn(6 * MINUTE)).toEqual(['firing: demo_other keeps crashing']);
  });

  test('hides no out-of-memory kill', () => {
    const world = running({ db: service({ placement: on('n1') }), other: service({ placement: on('n2') }) });
    expect(world.down('n1').titlesIn(MINUTE)).toEqual(['firing: n1 is down']);
    world.crash('demo_other', 1, 'killed: out of memory').restart('demo_other');
    expect(world.titlesIn(3000)).toEqual(['firing: demo_other ran out of memory']);
  });

  test('is told of with those lost at the same time, and not if it was drained', () => {
    const world = new Watched().change('n3', { availability: 'drain' });
    expect(world.down('n1').down('n2').down('n3').titlesIn(MINUTE)).toEqual(['firing: 2 nodes are down']);
  });

  test('whose Docker is down is told of with the cause', () => {
    const world = new Watched().hello('n1', { engine: { reachable: false, error: 'no socket' } });
    expect(world.toldIn(2 * MINUTE)).toEqual([
      expect.stringMatching(/Docker is down on n1\n.*no socket\nNext: berth doctor/),
    ]);
    expect(world.hello('n1', { engine: { reachable: true } }).titlesIn(MINUTE)).toEqual(['resolved: n1 is back']);
  });
});

describe('a service', () => {
  test('in a crash loop is told of once, and has recovered only when it stays up', () => {
    const world = running({ web: service({ placement: on('n1') }) });
    expect(world.crash('demo_web', 5).toldIn(3000)).toEqual([
      expect.stringMatching(
        /^firing: demo_web keeps crashing\nOn n\d: exited with code 1\.\nNext: berth logs --tail 50 demo_web$/,
      ),
    ]);
    expect(world.restart('demo_web').toldIn(6000)).toEqual([]);
    expect(world.crash('demo_web', 6).toldIn(MINUTE)).toEqual([]);
    expect(world.restart('demo_web').titlesIn(5 * MINUTE)).toEqual(['resolved: demo_web is running again']);
  });

  test('that crashes every minute is one incident', () => {
    const world = running({ web: service() });
    const titles = Array.from({ length: 15 }, () => world.crash('demo_web', 1).restart('demo_web').titlesIn(MINUTE));
    expect(titles.flat()).toEqual(['firing: demo_web keeps crashing']);
  });

  test.each([true, false])('that runs out of memory once is told of (restarted at once: %s)', (isRestarted) => {
    const world = running({ web: service() }).crash('demo_web', 1, 'killed: out of memory (its limit is 16MiB)');
    if (isRestarted) world.restart('demo_web');
    expect(world.toldIn(3000)).toEqual([
      expect.stringMatching(/demo_web ran out of memory\n.*16MiB.*\nNext: berth stats demo_web/),
    ]);
    if (!isRestarted) world.restart('demo_web');
    expect(world.titlesIn(MINUTE)).toEqual(['resolved: demo_web is running again']);
  });

  test('is pending after two minutes, and recovers with a node that suits', () => {
    const world = running({ web: service({ replicas: 4, placement: on('n4') }) });
    expect(world.toldIn(MINUTE)).toEqual([]);
    expect(world.toldIn(5 * MINUTE)).toEqual([
      expect.stringMatching(/demo_web is pending\nNo suitable node.*\nNext: berth why demo_web/),
    ]);
    expect(world.join({ name: 'n4' }).titlesIn(MINUTE)).toEqual(['resolved: demo_web is running again']);
  });

  test('with a pending replica is told of again when another one crashes', () => {
    const world = running({
      web: service({
        replicas: 2,
        placement: on('n1'),
        ports: [{ target: 80, published: 80, protocol: 'tcp', mode: 'host' }],
      }),
    });
    expect(world.titlesIn(3 * MINUTE)).toEqual(['firing: demo_web is pending']);
    expect(world.crash('demo_web', 5).titlesIn(MINUTE)).toEqual(['firing: demo_web keeps crashing']);
    expect(world.restart('demo_web').titlesIn(MINUTE)).toEqual([]);
  });

  test("that can't start is told of, and its incident ends when it is stopped", () => {
    const world = running({ web: service({ image: 'missing' }) });
    expect(world.toldIn(5 * MINUTE)).toEqual([expect.stringMatching(/demo_web can't start\n.*no such image/i)]);
    expect(world.do(stopServices, ['demo']).titlesIn(3000)).toEqual(['resolved: demo_web was stopped']);
  });

  test('that is global recovers while one of its nodes is away', () => {
    const world = running({ web: service({ mode: 'global' }) });
    expect(world.down('n3').titlesIn(MINUTE)).toEqual(['firing: n3 is down']);
    expect(world.crash('demo_web', 5).titlesIn(MINUTE)).toEqual(['firing: demo_web keeps crashing']);
    expect(world.restart('demo_web').titlesIn(MINUTE)).toEqual(['resolved: demo_web is running again']);
  });
});

test.each([
  ['pause', /paused: exited with code 1.*\nNext: .*berth rollback demo_web/],
  ['rollback', /rolled back: exited with code 1.*\nNext: berth history demo/],
])('a failed update is one message (failure_action: %s)', (failureAction, words) => {
  const web = (image) => ({ web: service({ image, replicas: 3, own: { updateConfig: { failureAction } } }) });
  const world = running(web('box:1'));
  const told = world.deploy(web('crashing')).toldIn(5 * MINUTE);
  expect(told).toEqual([expect.stringMatching(/^firing: The update of demo_web failed/)]);
  expect(told[0]).toMatch(words);
  expect(world.deploy(web('box:1')).titlesIn(2 * MINUTE)).toEqual(['resolved: demo_web runs as deployed again']);
});

test('a failed job is told of, and so is its next good run', () => {
  const world = running({ job: service({ mode: 'replicated-job' }) });
  world.report(world.ids()[0], { state: 'failed', started: true, reason: 'exited with code 2' });
  expect(world.toldIn(MINUTE)).toEqual([expect.stringMatching(/The job demo_job failed\n.*exited with code 2/)]);
  world.deploy({ job: service({ mode: 'replicated-job', image: 'done' }) });
  expect(world.titlesIn(MINUTE)).toEqual(['resolved: The job demo_job has completed']);
});

test('failed backups are one message, until one works', () => {
  const world = new Watched();
  const backUp = (error = undefined) => {
    world.run(({ state, nowMs }) => state.notifications.tables.lastRun.put({ job: 'backup', atMs: nowMs, error }));
    return world.toldIn(3000);
  };
  expect(backUp('no space')).toEqual([expect.stringMatching(/The backup failed\nNo space/)]);
  expect(backUp('no space')).toEqual([]);
  expect(backUp()).toEqual([expect.stringMatching(/^resolved: Backups work again/)]);
});

function fill(world, usedGiB, freeGiB) {
  world.disks.set('/data on n1', { usedBytes: usedGiB * GiB, freeBytes: freeGiB * GiB });
  return world.titlesIn(3000);
}

test('a disk that hovers around its limit is one incident, and a large one with room is none', () => {
  const world = new Watched();
  expect(fill(world, 9500, 500)).toEqual([]);
  expect(fill(world, 91, 9)).toEqual(['firing: The disk of /data on n1 is nearly full']);
  expect([...fill(world, 89, 11), ...fill(world, 92, 8)]).toEqual([]);
  expect(fill(world, 80, 20)).toEqual(['resolved: The disk of /data on n1 has room again']);
});

test("a dead channel's queue is bounded, and goes with the channel", () => {
  const world = new Watched([]);
  for (let round = 0; round < MAX_QUEUED_MESSAGES; round++) for (const free of [1, 50]) fill(world, 50, free);
  const queue = world.state.notifications.queueOf('hook');
  expect([queue.length, queue.at(-1).serial]).toEqual([MAX_QUEUED_MESSAGES, 2 * MAX_QUEUED_MESSAGES]);
  expect(world.do(removeChannel, 'hook').state.notifications.queueOf('hook')).toEqual([]);
});

describe('a copy of data', () => {
  const db = (own) => ({ db: service({ mounts: [volume('data')], own }) });

  test('in a snapshot is told of when it is overdue, when it fails, and when it works again', () => {
    const world = withSnapshots(running(db()));
    const attempt = (subject, outcome) =>
      world.run((tx) => noteAttempt(tx, { subject, beganAtMs: tx.nowMs, ...outcome }));
    const saved = () => ({ saved: { id: 'aa', atMs: world.nowMs, bytes: 1, pausedMs: 0 } });
    expect(world.wait(8 * HOUR).toldIn(3000)).toEqual([]);
    attempt(CLUSTER_STATE, saved());
    expect(world.wait(HOUR).titlesIn(MINUTE)).toEqual(['firing: The snapshot of demo_db is overdue']);
    attempt('demo_db', { error: 'n1 is full' });
    expect(world.toldIn(MINUTE)).toEqual([
      'firing: The snapshot of demo_db failed\nn1 is full.\nIt has no snapshot yet.\nNext: berth snapshot create demo_db',
    ]);
    attempt('demo_db', saved());
    expect(world.titlesIn(MINUTE)).toEqual(['resolved: Snapshots of demo_db work again']);
  });

  test('on a standby is told of when a problem lasts, when it lags, and when a failover is refused or made', () => {
    const world = running(db({ standby: { maxLagMs: 10 * MINUTE } }));
    const change = (more) =>
      world.run((tx) =>
        putStandby(tx, { ...tx.state.volumes.standbyOf('demo_db'), nodeId: world.node('n3').id, ...more }),
      );
    const copied = () => change({ problem: undefined, copy: { asOfMs: world.nowMs, sources: [] } });
    const RECOVERED = ['resolved: The standby of demo_db is up to date again'];
    copied();
    change({ problem: 'n3 is full' });
    expect(world.toldIn(4 * MINUTE)).toEqual([]);
    expect(world.toldIn(2 * MINUTE)).toEqual([expect.stringMatching(/^firing: .* has a problem\nn3 is full/)]);
    copied();
    expect(world.titlesIn(9 * MINUTE)).toEqual(RECOVERED);
    expect(world.titlesIn(2 * MINUTE)).toEqual(['firing: The standby of demo_db is behind']);
    change({ problem: `${NOT_FAILED_OVER}its copy is too old` });
    expect(world.titlesIn(3000)).toEqual(['firing: demo_db has not failed over']);
    copied();
    world.run((tx) =>
      tx.emit({ type: 'standby.failover', message: 'x', service: 'demo_db', node: 'n3', actor: 'manager' }),
    );
    expect(world.titlesIn(MINUTE)).toEqual(['info: demo_db fails over to n3', ...RECOVERED]);
  });
});

test('a failed check of the store is told once, and is over only when the check passes', () => {
  const world = new Watched();
  world.store = [{ name: 'etcd quota', problem: 'etcd is filling up', remedy: 'defragment it' }];
  expect(world.toldIn(MINUTE)).toEqual([
    'firing: The etcd quota needs attention\netcd is filling up.\nNext: defragment it',
  ]);
  world.store = [];
  expect(world.toldIn(MINUTE)).toEqual([]);
  world.store = [{ name: 'etcd quota' }];
  expect(world.titlesIn(MINUTE)).toEqual(['resolved: The etcd quota is in order again']);
});
