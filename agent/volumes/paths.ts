import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Clock } from '../../shared/clock.ts';
import { PathKind } from '../../shared/volumes.ts';

const STALL_MS = 1500;
/** A path that hung is not looked at again for this long, so that it slows one call and not each. */
const HUNG_FOR_MS = 60_000;
/** A process that waits on a dead mount may outlive SIGKILL. */
const MAX_STUCK = 8;
const MAX_STALLS_PER_LOOK = 2;

// A line for each argument. Only the error's words tell a missing path from one that the agent may not look at.
const SCRIPT = `for path; do
  if [ -d "$path" ]; then echo directory
  elif [ -e "$path" ]; then echo other
  else case $(LC_ALL=C ls -dL -- "$path" 2>&1) in
    *': No such file or directory' | *': Not a directory') echo missing ;;
    *) echo unknown ;;
  esac; fi
done`;

/** Tells what is at paths, from a child process: a look at a dead NFS mount would take one of four threads for good. */
export class PathLooker {
  private readonly clock: Clock;
  private readonly hungAtMs = new Map<string, number>();
  private stuck = 0;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  async look(paths: string[]): Promise<(PathKind | null)[]> {
    for (const [path, atMs] of this.hungAtMs)
      if (this.clock.monotonicMs() > atMs + HUNG_FOR_MS) this.hungAtMs.delete(path);
    const found = new Map<string, PathKind | null>();
    for (let stalls = 0; stalls < MAX_STALLS_PER_LOOK && this.stuck < MAX_STUCK; stalls++) {
      const left = paths.filter((path) => !found.has(path) && !this.hungAtMs.has(path) && !path.includes('\0'));
      if (left.length === 0) break;
      await this.lookUntilStall(left, found);
    }
    return paths.map((path) => found.get(path) ?? null);
  }

  private lookUntilStall(paths: string[], found: Map<string, PathKind | null>): Promise<void> {
    return new Promise((resolve) => {
      const child = spawn('/bin/sh', ['-c', SCRIPT, 'sh', ...paths], { stdio: ['ignore', 'pipe', 'ignore'] });
      const lines = createInterface({ input: child.stdout });
      let next = 0;
      const giveUp = (): void => {
        this.hungAtMs.set(paths[next] ?? '', this.clock.monotonicMs());
        this.stuck++;
        child.once('exit', () => this.stuck--).kill('SIGKILL');
        child.stdout.destroy();
        child.unref();
        resolve();
      };
      let cancel = this.clock.after(STALL_MS, giveUp);
      const end = (): void => {
        cancel();
        resolve();
      };
      lines.on('line', (line) => {
        found.set(paths[next++] ?? '', PathKind.safeParse(line).data ?? null);
        cancel();
        if (next < paths.length) cancel = this.clock.after(STALL_MS, giveUp);
      });
      child.on('error', end).on('close', end);
    });
  }
}
