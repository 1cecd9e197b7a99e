import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, expect, onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { berthCommand, ROOT } from '../../scripts/checkout.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { withQuery } from '../../shared/client/api.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { DEFAULT_PORT } from '../../shared/util/address.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { Daemon } from './daemon.ts';
import { eventually, untilPasses } from './eventually.ts';
import { HUB, lab, resetLab } from './lab.ts';

const LOG_TAIL_LINES = 60;

/** The built CLI as a manager on the lab's hub, where no cut reaches it, and as an agent on each of `hosts`. */
export class Cluster {
  /** By node name. */
  agents = {};
  #daemons = [];

  /** `build` is the checkout or package that runs the CLI, and every daemon that isn't given another. */
  async start({ hosts = lab.hosts, managerArgs = [], build = ROOT } = {}) {
    this.build = build;
    this.dir = mkdtempSync(join(lab.dir, 'cluster-'));
    this.manager = this.daemon({ host: HUB, name: 'manager', args: ['manager', ...managerArgs] });
    await eventually(() => this.manager.log !== '', { intervalMs: 20 });
    this.joinToken = await eventually(() => this.berth('token', 'agent'));
    for (const host of hosts) this.#startAgent(host);
    if (hosts.length > 0) await this.nodesReady(hosts);
    return this;
  }

  /** Starts a daemon that ends with the cluster. `name` picks its data directory. */
  daemon({ name, ...options }) {
    const daemon = new Daemon({ build: this.build, dataDir: join(this.dir, name), ...options });
    this.#daemons.push(daemon);
    return daemon.start();
  }

  /** Starts an agent and waits for its node. Its later starts have no token. */
  async join(host, options = {}) {
    const agent = this.#startAgent(host, options);
    await this.nodesReady([options.name ?? host]);
    return agent;
  }

  #startAgent(host, { name = host, args = [], token = this.joinToken, ...options } = {}) {
    const later = ['agent', '--name', name, ...args];
    const agent = this.daemon({ host, name, args: [...later, '--join', token], ...options });
    agent.args = later;
    this.agents[name] = agent;
    return agent;
  }

  /** Waits until the manager answers and hears these nodes. */
  nodesReady(names = Object.keys(this.agents)) {
    return untilPasses(async () => {
      const ready = (await this.read('/v1/nodes')).filter((node) => node.status === 'ready' && node.connected);
      expect(ready.map((node) => node.name)).toEqual(expect.arrayContaining(names));
    });
  }

  /** Runs the CLI to its end, as the manager's owner unless it is given a token. */
  run(args, { host = HUB, token, env, timeoutMs } = {}) {
    const options = { cwd: this.dir, env: { ...this.#access(token), ...env }, timeoutMs };
    return lab.run(host, berthCommand(args, this.build), options);
  }

  /** Runs a command that has to succeed, and gives what it printed. */
  berth(...args) {
    return lab.output(HUB, berthCommand(args, this.build), { cwd: this.dir, env: this.#access() });
  }

  /** Starts a command that goes on, such as `logs -f`. */
  follow(...args) {
    const follower = new Daemon({ host: HUB, build: this.build, dataDir: this.manager.dataDir, args });
    this.#daemons.push(follower);
    return follower.start();
  }

  async json(...args) {
    return JSON.parse(await this.berth(...args, '--json'));
  }

  /** What the CLI would print with `--json`. Tests poll these, and starting the CLI each time would take most of the machine. */
  read(path) {
    return this.#ask((client) => client.call('GET', path));
  }

  text(path) {
    return this.#ask(async (client) => text(await client.open('GET', path)));
  }

  async #ask(request) {
    const { host, dataDir } = this.manager;
    const credential = decodeToken(readFileSync(localTokenFile(dataDir), 'utf8'));
    const relay = await lab.forward(host, DEFAULT_PORT);
    const client = new ManagerClient({ ...credential, managers: [`127.0.0.1:${relay.address().port}`] });
    return request(client).finally(() => {
      client.close();
      relay.close();
    });
  }

  ps(of = undefined, ...flags) {
    return flags.length > 0 ? this.json('ps', of, ...flags) : this.read(withQuery('/v1/tasks', { of }));
  }

  async node(name) {
    return (await this.read('/v1/nodes')).find((node) => node.name === name);
  }

  async service(name) {
    return (await this.read('/v1/services')).find((service) => service.name === name);
  }

  /** Writes a stack's Compose file, given as text or as an object, and gives its path. */
  composeFile(stack, content) {
    mkdirSync(join(this.dir, 'stacks', stack), { recursive: true });
    const file = join(this.dir, 'stacks', stack, 'compose.yaml');
    writeFileSync(file, typeof content === 'string' ? content : stringify(content));
    return file;
  }

  /** A deploy that has to converge. Gives the stack's tasks. */
  async deploy(stack, content, ...flags) {
    await this.berth('deploy', '-f', this.composeFile(stack, content), stack, ...flags);
    return this.ps(stack);
  }

  /** For a test's set-up: waits only until every task is up, where `deploy` also watches that they stay up. */
  async launch(stack, content) {
    await this.berth('deploy', '--detach', '-f', this.composeFile(stack, content), stack);
    return eventually(async () => {
      const tasks = await this.ps(stack);
      expect(tasks.filter((task) => !task.up)).toEqual([]);
      return tasks;
    });
  }

  /** A deploy that may fail. */
  tryDeploy(stack, content, { flags = [], ...options } = {}) {
    return this.run(['deploy', '-f', this.composeFile(stack, content), stack, ...flags], options);
  }

  printLogs() {
    for (const { host, args, log } of this.#daemons) {
      console.error(`──── berth ${args[0]} on ${host}\n${log.split('\n').slice(-LOG_TAIL_LINES).join('\n')}`);
    }
  }

  async close() {
    await Promise.all(this.#daemons.map((daemon) => daemon.kill()));
    await resetLab();
    if (this.dir) rmSync(this.dir, { recursive: true, force: true });
  }

  #access(token) {
    return token ? { BERTH_TOKEN: token } : { BERTH_DATA_DIR: this.manager.dataDir };
  }
}

/** A cluster for this test alone. */
export function startCluster(options = {}) {
  const cluster = new Cluster();
  onTestFinished(async ({ task }) => {
    if (task.result?.state === 'fail') cluster.printLogs();
    await cluster.close();
  });
  return cluster.start(options);
}

/** One cluster for a file whose tests leave its nodes as they found them. Stacks are removed after each test. */
export function sharedCluster(options = {}) {
  const cluster = new Cluster();
  beforeAll(async () => {
    await cluster.start(options).catch((error) => {
      cluster.printLogs();
      throw error;
    });
  });
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail') cluster.printLogs();
    const stacks = new Set((await cluster.read('/v1/services')).map((service) => service.stack));
    await Promise.all([...stacks].map((stack) => cluster.berth('rm', stack)));
  });
  afterAll(() => cluster.close());
  return cluster;
}
