// Starts a daemon again after it has stopped for an upgrade.
import { spawn } from 'node:child_process';
import { once } from 'node:events';

/** Set for a daemon whose parent is the process that it ran in before an upgrade. */
export const HAS_PARENT = 'BERTH_RESTARTED';

/** The command line without `--join -`, since stdin has been read and the machine has joined. */
function ownArguments(): string[] {
  const isJoinPipe = (word: string | undefined, next: string | undefined): boolean => word === '--join' && next === '-';
  return process.argv
    .slice(1)
    .filter((word, at, all) => word !== '--join=-' && !isJoinPipe(word, all[at + 1]) && !isJoinPipe(all[at - 1], word));
}

/**
 * systemd starts Berth's units again by itself, and for those this returns at once. Elsewhere nothing may do so, so this
 * process stays as the daemon's parent: it passes signals on, starts the daemon again while a trial is open, and exits
 * as the daemon does.
 */
export async function restart(isTrialOpen: () => Promise<boolean>): Promise<void> {
  if (process.env.BERTH_READY_FILE || process.env[HAS_PARENT]) return;
  let isStopping = false;
  let code: number | null;
  do {
    // The daemon stops when the IPC channel closes, so it doesn't outlive a parent that is killed.
    const child = spawn(
      process.execPath,
      [...process.execArgv.filter((word) => word !== '--'), '--', ...ownArguments()],
      {
        stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
        env: { ...process.env, [HAS_PARENT]: '1' },
      },
    );
    const stop = (): void => {
      isStopping = true;
      child.kill();
    };
    process.on('SIGINT', stop).on('SIGTERM', stop);
    [code] = await once(child, 'exit');
    process.off('SIGINT', stop).off('SIGTERM', stop);
  } while (!isStopping && (await isTrialOpen()));
  process.exit(code ?? (isStopping ? 0 : 1));
}
