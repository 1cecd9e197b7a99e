import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Clock } from '../../shared/clock.ts';
import { PathKind, type PathState } from '../../shared/volumes.ts';
import { programEnv } from '../child-env.ts';

const STALL_MS = 1500;
/** A path that hung is not looked at again for this long, so that it slows one call and not each. */
const HUNG_FOR_MS = 60_000;
/** A process that waits on a dead mount may outlive SIGKILL. */
const MAX_STUCK = 8;
const MAX_STALLS_PER_LOOK = 2;

// A line for each argument. Only the error's words tell a missing path from one that the agent may not look at.
// Folders alone are no data: Docker makes them for binds. One that can't be searched is not called empty.
const STATES = `for path; do
  if [ -d "$path" ]; then
    if first=$(find "$path/" -name lost+found -prune -o ! -type d -print -quit) && [ -z "$first" ]
    then echo empty; else echo directory; fi
  elif [ -e "$path" ]; then echo other
  else case $(ls -dL -- "$path" 2>&1) in
    *': No such file or directory' | *': Not a directory') echo missing ;;
    *) echo unknown ;;
  esac; fi
done`;

const MOUNT_POINTS = `for path; do
  printf '%s\\n' "$(df -P -- "$path/." | sed -n '2s/^.*[-%]  *\\//\\//p')"
done`;

/** Tells what is at paths, from a child process: a look at a dead NFS mount would take one of four threads for good. */
export class PathLooker {
  private readonly clock: Clock;
  private readonly hungAtMs = new Map<string, number>();
  private stuck = 0;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  async look(paths: string[]): Promise<(PathState | null)[]> {
    const lines = await this.run(STATES, paths);
    return lines.map((line) => (line === 'empty' ? line : (PathKind.safeParse(line).data ?? null)));
  }

  /** Where the file system that holds a folder is mounted. */
  async mountPointOf(folder: string): Promise<string | undefined> {
    return (await this.run(MOUNT_POINTS, [folder]))[0] || undefined;
  }

  private async run(script: string, paths: string[]): Promise<(string | undefined)[]> {
    for (const [path, atMs] of this.hungAtMs)
      if (this.clock.monotonicMs() > atMs + HUNG_FOR_MS) this.hungAtMs.delete(path);
    const found = new Map<string, string>();
    for (let stalls = 0; stalls < MAX_STALLS_PER_LOOK && this.stuck < MAX_STUCK; stalls++) {
      const left = paths.filter((path) => !found.has(path) && !this.hungAtMs.has(path) && !path.includes('\0'));
      if (left.length === 0) break;
      await this.lookUntilStall(script, left, found);
    }
    return paths.map((path) => found.get(path));
  }

  private lookUntilStall(script: string, paths: string[], found: Map<string, string>): Promise<void> {
    return new Promise((resolve) => {
      const child = spawn('/bin/sh', ['-c', script, 'sh', ...paths], {
        env: programEnv(),
        stdio: ['ignore', 'pipe', 'ignore'],
      });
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
        found.set(paths[next++] ?? '', line);
        cancel();
        if (next < paths.length) cancel = this.clock.after(STALL_MS, giveUp);
      });
      child.on('error', end).on('close', end);
    });
  }
}
