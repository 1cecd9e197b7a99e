import { type ChildProcess, type StdioOptions, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { mkdir, rm, symlink, writeFile } from 'node:fs/promises';
import { createServer, type Server } from 'node:net';
import { delimiter, join } from 'node:path';
import Docker from 'dockerode';
import { BUSYBOX, importBusybox } from '../busybox.ts';
import { detach, started } from '../daemon.ts';
import { answers } from '../engine.ts';
import { type Command, output, type Result, type RunOptions, run, waitFor } from '../process.ts';
import { engineNamed, enginePrograms, LAB_ENGINE } from './engines.ts';
import { killHost, teardown } from './teardown.ts';

/** The host that holds the bridge and the registry. It has no engine. */
export const HUB = 'hub';
export const HUB_ADDRESS = '10.77.0.1';
export const REGISTRY_PORT = 5000;
export const REGISTRY = `${HUB_ADDRESS}:${REGISTRY_PORT}`;
/** Busybox with no default command; /www/index.html holds the tag. */
export const BOX_1 = `${REGISTRY}/box:1`;
export const BOX_2 = `${REGISTRY}/box:2`;

const STATE = '/var/lib';
const PREFIX = 'berth-lab-';
const MAX_HOSTS = 32;

// Runs in a host's new namespaces and then holds them open. /etc/resolv.conf may be a link into the fresh /run.
// Mounting a new sysfs whole would hide the cgroups, so only its network part is brought in.
const HOLDER = `
  host=$1 dir=$2
  echo "$host" >/proc/sys/kernel/hostname
  mount -t tmpfs tmpfs /run
  resolver=$(readlink -m /etc/resolv.conf)
  case $resolver in /run/*) mkdir -p "$(dirname "$resolver")"; touch "$resolver" ;; esac
  mount --bind "$dir/../resolv.conf" "$resolver"
  mount --bind "$dir/../hosts" /etc/hosts
  mount --bind "$dir/srv" /srv
  mkdir /run/sysfs
  mount -t sysfs sysfs /run/sysfs
  for part in class/net devices/virtual/net; do mount --bind "/run/sysfs/$part" "/sys/$part"; done
  umount /run/sysfs
  mount --make-rshared /
  ip link set lo up
  echo $$ >"$dir/holder.new"
  mv "$dir/holder.new" "$dir/holder"
  exec sleep infinity`;

/**
 * Hosts n1..nN on one Linux machine, each a network, UTS and mount namespace with a real Docker engine. They share
 * the machine's files except /run and /srv. Nothing has a route out, and the machine's own network is untouched.
 * All state is on disk, so any process can drive a lab by its name. Needs root.
 */
export class Lab {
  readonly name: string;
  readonly dir: string;
  /** What the lab's folder, network namespaces and cgroup are named after. */
  readonly prefix: string;

  constructor(name: string) {
    // The name ends up in paths that are removed as root, and in socket paths, which are limited to 107 bytes.
    if (!/^[a-z0-9][a-z0-9-]{0,31}$/.test(name)) {
      throw new Error(`a lab's name is up to 32 lower-case letters, digits and hyphens, not ${JSON.stringify(name)}`);
    }
    this.name = name;
    this.prefix = PREFIX + name;
    this.dir = join(STATE, this.prefix);
  }

  static names(): string[] {
    return readdirSync(STATE).flatMap((entry) => (entry.startsWith(PREFIX) ? [entry.slice(PREFIX.length)] : []));
  }

  /** Starts a lab, in place of whatever is left of an earlier one of that name. */
  static async up(name: string, hostCount = 3): Promise<Lab> {
    if (!Number.isInteger(hostCount) || hostCount < 1 || hostCount > MAX_HOSTS) {
      throw new Error(`a lab has 1 to ${MAX_HOSTS} hosts, not ${hostCount}`);
    }
    const lab = new Lab(name);
    const programs = await enginePrograms(engineNamed(LAB_ENGINE));
    await lab.down();
    try {
      await lab.#build(
        Array.from({ length: hostCount }, (_, index) => `n${index + 1}`),
        programs,
      );
    } catch (error) {
      await lab.down();
      throw error;
    }
    return lab;
  }

  /** Ends every process in the lab and removes all that it made. Harmless when there is no such lab. */
  async down(): Promise<void> {
    await teardown(this.prefix);
    await rm(this.dir, { recursive: true, force: true });
  }

  /** False after a reboot too, which leaves the lab's files and nothing else. */
  get isUp(): boolean {
    return existsSync(`/run/netns/${this.#namespace(HUB)}`) && existsSync(this.path(HUB, 'holder'));
  }

  requireUp(): void {
    if (!this.isUp) throw new Error(`the lab "${this.name}" is not up; \`npm run lab\` starts it`);
  }

  /** The hosts that have an engine, in order. */
  get hosts(): string[] {
    const hosts = readdirSync(this.dir).filter((entry) => /^n\d+$/.test(entry));
    return hosts.sort((a, b) => a.localeCompare(b, 'en', { numeric: true }));
  }

  /** Which Docker the hosts run: the value of LAB_ENGINE when the lab was started. */
  get engineName(): string {
    return readFileSync(join(this.dir, 'engine'), 'utf8');
  }

  /** The hosts' PATH, which has the programs of the lab's Docker ahead of the machine's own. */
  get searchPath(): string {
    return `${join(this.dir, 'bin')}${delimiter}${process.env.PATH}`;
  }

  address(host: string): string {
    return host === HUB ? HUB_ADDRESS : `10.77.0.${10 + Number(host.slice(1))}`;
  }

  /** A path in the host's own folder, the same inside the lab and out. Its `srv` is the host's /srv. */
  path(host: string, ...parts: string[]): string {
    return join(this.dir, host, ...parts);
  }

  /** The engine's unix socket, which works from outside the lab too. */
  socket(host: string): string {
    return this.path(host, 'docker.sock');
  }

  engine(host: string): Docker {
    // dockerode would fill in a host from this machine's DOCKER_HOST, and prefer it to the socket.
    return new Docker({ socketPath: this.socket(this.#engineHost(host)), host: undefined, protocol: 'http' });
  }

  /** The environment of a host's processes. The machine's proxy, roots, engine and cluster are not the lab's. */
  env(host: string, extra: NodeJS.ProcessEnv = {}): NodeJS.ProcessEnv {
    const kept = Object.entries(process.env).filter(
      ([name]) => !/_proxy$|^DOCKER_|^BERTH_|^NODE_EXTRA_CA_CERTS$/i.test(name),
    );
    return { ...Object.fromEntries(kept), PATH: this.searchPath, DOCKER_HOST: `unix://${this.socket(host)}`, ...extra };
  }

  /** The command line that runs `command` on a host. It execs, so signals reach the command itself. */
  command(host: string, command: Command, cwd = process.cwd()): Command {
    const holder = this.path(host, 'holder');
    this.requireUp();
    if (!existsSync(holder)) throw new Error(`no host "${host}": the lab has ${[HUB, ...this.hosts].join(', ')}`);
    const pid = readFileSync(holder, 'utf8').trim();
    // nsenter's own --wd opens the folder outside the namespace, where relative paths miss the host's mounts.
    return ['nsenter', '--target', pid, '--net', '--uts', '--mount', 'env', `--chdir=${cwd}`, ...command];
  }

  /** Like `command` on the hub, but with the machine's own /run, which is where the lab is driven from. */
  onNetwork(command: Command): Command {
    this.requireUp();
    return ['nsenter', `--net=/run/netns/${this.#namespace(HUB)}`, ...command];
  }

  /** Runs a command on a host to its end, whatever its exit code. `env` adds to the host's environment. */
  run(host: string, command: Command, { cwd, env, ...options }: RunOptions = {}): Promise<Result> {
    return run(this.command(host, command, cwd), { ...options, env: this.env(host, env) });
  }

  /** Like `run`, for a command that has to succeed; returns what it printed. */
  output(host: string, command: Command, { cwd, env, ...options }: RunOptions = {}): Promise<string> {
    return output(this.command(host, command, cwd), { ...options, env: this.env(host, env) });
  }

  docker(host: string, ...args: string[]): Promise<string> {
    return this.output(host, ['docker', ...args]);
  }

  /** Starts a command on a host, in a process group of its own. */
  spawn(
    host: string,
    command: Command,
    { cwd, env, stdio }: Pick<RunOptions, 'cwd' | 'env'> & { stdio?: StdioOptions } = {},
  ): ChildProcess {
    const [program, ...args] = this.command(host, command, cwd);
    return spawn(program, args, { env: this.env(host, env), stdio, detached: true });
  }

  /** Starts a command that outlives this process and logs to `NAME.log` in the host's folder. */
  daemon(host: string, name: string, command: Command, env: NodeJS.ProcessEnv = {}): ChildProcess {
    const child = detach(this.command(host, command, '/'), this.path(host, `${name}.log`), {
      env: this.env(host, env),
    });
    child.unref();
    return child;
  }

  /** Unplugs a host at the far end, so that it sees no link go down and its packets just vanish. */
  async cut(host: string): Promise<void> {
    await this.#ip(HUB, `link set ${this.#engineHost(host)} nomaster`);
  }

  async heal(host: string): Promise<void> {
    await this.#ip(HUB, `link set ${this.#engineHost(host)} master br0`);
  }

  /** Starts a host's engine unless it runs, and waits until it answers. */
  async startEngine(host: string): Promise<void> {
    const engine = this.engine(host);
    if (await answers(engine)) return;
    const config = this.path(host, 'dockerd.json');
    const settings = {
      'data-root': this.path(host, 'docker'),
      pidfile: this.path(host, 'dockerd.pid'),
      hosts: [`unix://${this.socket(host)}`, 'unix:///run/docker.sock'],
      'exec-opts': ['native.cgroupdriver=cgroupfs'],
      'cgroup-parent': `/${this.prefix}/${host}`,
      'insecure-registries': [REGISTRY],
      'registry-mirrors': [`http://${REGISTRY}`],
      ...engineNamed(this.engineName).settings,
    };
    await writeFile(config, JSON.stringify(settings));
    const dockerd = this.daemon(host, 'dockerd', ['dockerd', '--config-file', config]);
    await started(dockerd, this.path(host, 'dockerd.log'), () => answers(engine));
  }

  /** Stops a host's engine. On SIGTERM it stops its containers first; SIGKILL leaves them running. */
  async stopEngine(host: string, signal: 'SIGTERM' | 'SIGKILL' = 'SIGTERM'): Promise<void> {
    const pidFile = this.path(this.#engineHost(host), 'dockerd.pid');
    if (!existsSync(pidFile)) return;
    const pid = Number(readFileSync(pidFile, 'utf8'));
    const isRunning = async (): Promise<boolean> =>
      (await output(['ip', 'netns', 'pids', this.#namespace(host)])).split('\n').includes(String(pid));
    if (await isRunning()) process.kill(pid, signal);
    await waitFor(`the engine of ${host} to stop`, async () => !(await isRunning()));
    // Its containerd dies with it. Until that is reaped, the next engine would trust the pid file and wait for it.
    await this.output(host, ['rm', '-f', pidFile, '/run/docker/containerd/containerd.pid']);
  }

  /** Kills all that runs on a host. Unlike a power cut, it keeps the page cache, /run and the network's devices. */
  async killHost(host: string): Promise<void> {
    await killHost(this.prefix, host, Number(readFileSync(this.path(this.#engineHost(host), 'holder'), 'utf8')));
    await this.stopEngine(host, 'SIGKILL');
  }

  /** Relays a loopback port of this machine (a free one by default) to a host's port, until the server is closed. */
  async forward(host: string, port: number, localPort = 0): Promise<Server> {
    const address = this.address(host === HUB ? host : this.#engineHost(host));
    const server = createServer({ allowHalfOpen: true }, (client) => {
      const relay = this.spawn(HUB, [BUSYBOX, 'nc', address, String(port)], { stdio: ['pipe', 'pipe', 'ignore'] });
      if (relay.stdin) client.pipe(relay.stdin).on('error', () => client.resume());
      relay.stdout?.pipe(client);
      client.on('error', () => client.destroy()).on('close', () => relay.kill());
    });
    await once(server.listen(localPort, '127.0.0.1'), 'listening');
    return server;
  }

  async #build(hosts: string[], programs: string): Promise<void> {
    await mkdir(this.dir, { mode: 0o711 });
    await writeFile(join(this.dir, 'engine'), LAB_ENGINE);
    await symlink(programs, join(this.dir, 'bin'));
    await writeFile(join(this.dir, 'resolv.conf'), `nameserver ${HUB_ADDRESS}\n`);
    const names = [HUB, ...hosts].map((host) => `${this.address(host)} ${host}\n`);
    await writeFile(join(this.dir, 'hosts'), ['127.0.0.1 localhost\n', ...names].join(''));
    await this.#addHost(HUB);
    // A bridge with no address of its own takes its lowest port's, which would change at a cut and stall the others.
    await this.#ip(HUB, 'link add br0 address 02:00:0a:4d:00:01 up type bridge', `addr add ${HUB_ADDRESS}/24 dev br0`);
    await all([this.#startRegistry(), ...hosts.map((host) => this.#addEngineHost(host))]);
    await all([this.#push(BOX_1, '1'), this.#push(BOX_2, '2')]);
  }

  async #addHost(host: string): Promise<void> {
    await mkdir(this.path(host, 'srv'), { recursive: true });
    await output(['ip', 'netns', 'add', this.#namespace(host)]);
    const enter = ['nsenter', `--net=/run/netns/${this.#namespace(host)}`, 'unshare', '--uts', '--mount'] as const;
    const log = this.path(host, 'holder.log');
    const holder = detach([...enter, 'sh', '-ec', HOLDER, 'sh', host, this.path(host)], log, { cwd: '/' });
    holder.unref();
    await started(holder, log, async () => existsSync(this.path(host, 'holder')));
  }

  async #addEngineHost(host: string): Promise<void> {
    await this.#addHost(host);
    await this.#ip(
      HUB,
      `link add ${host} type veth peer name eth0 netns ${this.#namespace(host)}`,
      `link set ${host} master br0 up`,
    );
    await this.#ip(
      host,
      `addr add ${this.address(host)}/24 dev eth0`,
      'link set eth0 up',
      `route add default via ${HUB_ADDRESS}`,
    );
    await this.startEngine(host);
  }

  async #startRegistry(): Promise<void> {
    const config = this.path(HUB, 'registry.yml');
    const settings = {
      version: '0.1',
      log: { level: 'error', accesslog: { disabled: true } },
      storage: { filesystem: { rootdirectory: this.path(HUB, 'registry') } },
      http: { addr: REGISTRY },
    };
    await writeFile(config, JSON.stringify(settings));
    const registry = this.daemon(HUB, 'registry', ['docker-registry', 'serve', config]);
    const probe = [BUSYBOX, 'wget', '-qO-', `http://${REGISTRY}/v2/`] as const;
    await started(registry, this.path(HUB, 'registry.log'), async () => (await this.run(HUB, probe)).code === 0);
  }

  async #push(image: string, page: string): Promise<void> {
    await importBusybox(this.engine('n1'), image, page);
    await this.docker('n1', 'push', image);
    // Every host, the first too, has to pull what it runs.
    await this.docker('n1', 'rmi', image);
  }

  #namespace(host: string): string {
    return `${this.prefix}.${host}`;
  }

  #engineHost(host: string): string {
    this.requireUp();
    if (!this.hosts.includes(host)) throw new Error(`no host "${host}": the lab has ${this.hosts.join(', ')}`);
    return host;
  }

  async #ip(host: string, ...lines: string[]): Promise<void> {
    await output(['ip', '-netns', this.#namespace(host), '-batch', '-'], { input: `${lines.join('\n')}\n` });
  }
}

/** Lets every job end before it fails, so that none is still building while the lab is taken down. */
async function all(jobs: Promise<void>[]): Promise<void> {
  await Promise.allSettled(jobs);
  await Promise.all(jobs);
}
