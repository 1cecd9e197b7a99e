import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { Etcd } from '../../manager/store/etcd/connection.ts';
import { Candidacy } from '../../manager/store/etcd/election.ts';
import { openEtcdStore } from '../../manager/store/etcd/store.ts';
import { etcdCommand } from '../../scripts/etcd.ts';
import { terminate } from '../../scripts/process.ts';
import { eventually, untilPasses } from './eventually.ts';

export async function freePorts(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => server.address().port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** A real etcd on loopback. */
export class LocalEtcd {
  children = [];
  #prefixes = 0;

  async start({ size = 1, flags = [], tls = undefined, program = 'etcd' } = {}) {
    Object.assign(this, { flags, tls, program, dir: mkdtempSync(join(tmpdir(), 'berth-etcd-')) });
    const ports = await freePorts(2 * size);
    this.members = Array.from({ length: size }, (_, index) => ({
      name: `e${index}`,
      host: '127.0.0.1',
      clientPort: ports[2 * index],
      peerPort: ports[2 * index + 1],
    }));
    this.endpoints = this.members.map(({ host, clientPort }) => `${host}:${clientPort}`);
    for (const index of this.members.keys()) this.run(index);
    const etcd = new Etcd(this.options());
    await untilPasses(() => etcd.get('ready'), { intervalMs: 50 }).finally(() => etcd.close());
    return this;
  }

  run(index = 0) {
    const member = this.members[index];
    const [, ...args] = etcdCommand(member, this.members, join(this.dir, member.name), this.tls && 'https');
    this.children[index] = spawn(this.program, [...args, ...this.flags], { stdio: 'ignore' });
  }

  kill(index = 0) {
    return terminate(this.children[index], 'SIGKILL');
  }

  /** With a prefix that nothing has used. */
  options(more = {}) {
    return { endpoints: this.endpoints, prefix: `/test${++this.#prefixes}/`, tls: this.tls, ...more };
  }

  async close() {
    await Promise.all(this.children.map((_child, index) => this.kill(index)));
    rmSync(this.dir, { recursive: true, force: true });
  }
}

export function startEtcd(options = {}) {
  const etcd = new LocalEtcd();
  onTestFinished(() => etcd.close());
  return etcd.start(options);
}

export function sharedEtcd() {
  const etcd = new LocalEtcd();
  beforeAll(() => etcd.start());
  afterAll(() => etcd.close());
  return etcd;
}

export function connectTo(options) {
  const etcd = new Etcd(options);
  onTestFinished(() => etcd.close());
  return etcd;
}

/** Becomes the leader, and opens the store. Closing it resigns. */
export async function leadOn(etcd) {
  const candidacy = await Candidacy.open(etcd);
  onTestFinished(() => candidacy.end('the test is over'));
  const leadership = await eventually(async () => (await candidacy.claim(undefined)) ?? false, { intervalMs: 50 });
  const store = await openEtcdStore(etcd, leadership);
  return {
    range: (prefix) => store.range(prefix),
    commit: (writes) => store.commit(writes),
    close: () => candidacy.resign(),
    leadership,
  };
}
