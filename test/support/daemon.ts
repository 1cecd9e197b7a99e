import { once } from 'node:events';
import { berthCommand, ROOT } from '../../scripts/checkout.ts';
import { hasExited, terminate } from '../../scripts/process.ts';
import { lab } from './lab.ts';

/** A `berth` process on a lab host. Change `build`, `args` or `env` and restart it to run it another way. */
export class Daemon {
  /** All that it has printed, over all its runs. */
  log = '';
  #child;
  #closed;

  constructor({ host, dataDir, args, build = ROOT, env = {} }) {
    Object.assign(this, { host, dataDir, args, build, env });
  }

  get isRunning() {
    return this.#child !== undefined && !hasExited(this.#child);
  }

  start() {
    if (this.isRunning) throw new Error(`berth ${this.args[0]} is already running on ${this.host}`);
    const command = berthCommand(this.args, this.build);
    const env = { BERTH_DATA_DIR: this.dataDir, ...this.env };
    this.#child = lab.spawn(this.host, command, { env, stdio: ['ignore', 'pipe', 'pipe'] });
    this.#closed = once(this.#child, 'close');
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream.setEncoding('utf8').on('data', (text) => {
        this.log += text;
      });
    }
    return this;
  }

  /** Waits for the end of this run, and gives its exit code. */
  async exited() {
    const [code] = await this.#closed;
    return code;
  }

  signal(name) {
    this.#child.kill(name);
  }

  /** `kill -9` */
  async kill() {
    await terminate(this.#child, 'SIGKILL');
  }

  /** A clean stop. Gives the exit code. */
  async stop() {
    await terminate(this.#child, 'SIGTERM');
    return this.exited();
  }

  async restart() {
    await this.stop();
    return this.start();
  }
}

/** The environment of a process whose calendar starts at `time`. Its timers are not affected. */
export function clockAt(time: Date) {
  const preload = new URL('./shift-clock.mjs', import.meta.url);
  return { NODE_OPTIONS: `--import=${preload}`, CLOCK_SHIFT_MS: String(time.getTime() - Date.now()) };
}
