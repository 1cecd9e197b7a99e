import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Clock } from '../../../shared/util/clock.ts';
import { programEnv } from '../../util/child-env.ts';
import { type FoundPath, KINDS } from '../../util/mount-table.ts';

const STALL_MS = 1500;
/** A path that hung is skipped for this long, so that it slows down one call and not every call. */
const HUNG_FOR_MS = 60_000;
/**
 * How many killed probes may linger before no more are started. A process that waits on a dead mount can outlive
 * SIGKILL.
 */
const MAX_STUCK = 8;
const MAX_STALLS_PER_CALL = 2;

// Prints a line for each path: kind, inode and real path, separated by tabs. Only the text of the error tells a missing
// path from a forbidden one. A tree of folders with no file counts as empty, because Docker creates folders for binds.
const SCRIPT = `with_inode=$1; shift
for path; do
  inode= real= rest= folder=$path
  if [ -d "$path" ]; then
    if first=$(find "$path/" -name lost+found -prune -o ! -type d -print -quit) && [ -z "$first" ]
    then kind=empty; else kind=directory; fi
    [ -z "$with_inode" ] || inode=$(stat -L -c '%i %w' -- "$path")
  elif [ -f "$path" ]; then kind=file
  elif [ -e "$path" ]; then kind=special
  else case $(ls -dL -- "$path" 2>&1) in
    *': No such file or directory' | *': Not a directory') kind=missing ;;
    *) kind=unknown ;;
  esac; fi
  while [ ! -d "$folder/" ]; do rest=/\${folder##*/}$rest; folder=\${folder%/*}; done
  cd -P -- "$folder/" && real=\${PWD%/}$rest
  case $real in *'
'*) real= ;; esac
  printf '%s\\t%s\\t%s\\n' "$kind" "$inode" "$real"
done`;

/**
 * Finds out what is at host paths. It uses a child process, because a `stat` on a dead NFS mount would block one of
 * Node's four I/O threads for good.
 */
export class PathProber {
  private readonly clock: Clock;
  private readonly hungAtMs = new Map<string, number>();
  private stuck = 0;

  constructor(clock: Clock) {
    this.clock = clock;
  }

  /** Gives null for a path that hangs or can't be examined. */
  async probe(paths: string[], { withInode = false } = {}): Promise<(FoundPath | null)[]> {
    const lines = await this.run(paths, withInode);
    return paths.map((path, index) => {
      const [word, inode, ...real] = lines[index]?.split('\t') ?? [];
      const kind = KINDS.find((each) => each === word);
      return kind ? { kind, realPath: real.join('\t') || path, inode: inode || undefined } : null;
    });
  }

  private async run(paths: string[], withInode: boolean): Promise<(string | undefined)[]> {
    for (const [path, atMs] of this.hungAtMs)
      if (this.clock.monotonicMs() > atMs + HUNG_FOR_MS) this.hungAtMs.delete(path);
    const found = new Map<string, string>();
    for (let stalls = 0; stalls < MAX_STALLS_PER_CALL && this.stuck < MAX_STUCK; stalls++) {
      const left = paths.filter((path) => !found.has(path) && !this.hungAtMs.has(path) && /^\/[^\0]*$/.test(path));
      if (left.length === 0) break;
      await this.probeUntilStall(left, withInode, found);
    }
    return paths.map((path) => found.get(path));
  }

  private probeUntilStall(paths: string[], withInode: boolean, found: Map<string, string>): Promise<void> {
    return new Promise((resolve) => {
      const child = spawn('/bin/sh', ['-c', SCRIPT, 'sh', withInode ? 'yes' : '', ...paths], {
        // A birth time must read the same after the host's time zone has changed.
        env: { ...programEnv(), TZ: 'UTC' },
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
