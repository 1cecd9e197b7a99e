// Chooses the copy of the program that a daemon runs, and takes the daemon back to its earlier version if a new one
// fails. This is the installed version's code at every start, so it works however broken the new version is.
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Worker } from 'node:worker_threads';
import { copyFiles } from '../../shared/program/archive.ts';
import { type DaemonName, ProgramCopies, type Selection, type Trial } from '../../shared/program/copies.ts';
import {
  isCheckout,
  MAIN_FILE,
  PROGRAM_ROOT,
  programFiles,
  programIdOf,
  versionIn,
} from '../../shared/program/files.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import type { Context } from '../context.ts';

/** Under this key the installed version tells the copy that it has loaded where it is itself. The key never changes. */
const INSTALLED_ROOT = Symbol.for('berth.installedRoot');

/** How long a new version has to stay up, once it has come up. */
export const STEADY_MS = 5000;

/** A thread's script. It kills the process if the trial is still open at the deadline, even if the main thread hangs. */
const WATCHDOG = `
  const { file, delayMs } = require('node:worker_threads').workerData;
  setTimeout(() => {
    if (JSON.parse(require('node:fs').readFileSync(file, 'utf8')).trial?.hasStarted) process.kill(process.pid, 'SIGKILL');
  }, delayMs);`;

/** The folder of the program that was started, which `npm install` or the join script put there. */
export function installedRoot(): string {
  return Reflect.get(globalThis, INSTALLED_ROOT) ?? PROGRAM_ROOT;
}

/** Loads a copy's `main.js`, which reads the same command line and ends the process. */
async function runCopy(root: string): Promise<void> {
  Reflect.set(globalThis, INSTALLED_ROOT, PROGRAM_ROOT);
  await import(pathToFileURL(join(root, MAIN_FILE)).href);
}

async function runTrial(copies: ProgramCopies, daemon: DaemonName, trial: Trial): Promise<void> {
  const file = copies.selectionFile(daemon);
  let thrown: string | undefined;
  process.on('uncaughtExceptionMonitor', (error) => {
    thrown = messageOf(error);
  });
  process.on('exit', (code) => {
    const selection: Selection = JSON.parse(readFileSync(file, 'utf8'));
    if (!selection.trial?.hasStarted) return;
    // After the exit code 2, systemd would not start the earlier version.
    process.exitCode = 1;
    selection.trial.ending = thrown === undefined ? `exited with ${code}` : `crashed (${thrown.slice(0, 500)})`;
    writeFileSync(`${file}.new`, JSON.stringify(selection), { mode: 0o600, flush: true });
    renameSync(`${file}.new`, file);
  });
  new Worker(WATCHDOG, { eval: true, workerData: { file, delayMs: trial.timeoutMs + STEADY_MS } }).unref();
  await runCopy(copies.rootOf(trial.programId)).catch((error: unknown) => {
    thrown = messageOf(error);
    throw error;
  });
}

/** A trial that has started and is still open has failed, since this is a later start. */
function afterStart({ trial, ...rest }: Selection): Selection {
  if (!trial?.hasStarted) return { ...rest, trial: trial && { ...trial, hasStarted: true } };
  const { programId, attempt, timeoutMs, ending = `did not come up within ${formatDuration(timeoutMs)}` } = trial;
  const version = versionIn(programId);
  const reason = `${version} ${ending}, so it went back to ${versionIn(rest.programId)}`;
  return { ...rest, failure: { attempt, version, reason } };
}

async function copyInstalled(copies: ProgramCopies): Promise<void> {
  await copies.withDraft(async (draft) => {
    const root = join(draft, 'program');
    await copyFiles(PROGRAM_ROOT, await programFiles(PROGRAM_ROOT), root);
    await copies.keep(root);
  });
}

/**
 * Runs the daemon from its selected copy, and then never returns. It returns if this program is the one to go on: a
 * copy itself, a checkout, or an installed program that can't be copied, as on a full disk.
 */
export async function launch(daemon: DaemonName, { dataDir, output }: Context): Promise<void> {
  if (Reflect.has(globalThis, INSTALLED_ROOT)) return;
  const copies = new ProgramCopies(dataDir);
  // A data directory that can't be read is the daemon's to report.
  const saved = await copies.selection(daemon).catch(() => undefined);
  if (!saved && isCheckout(PROGRAM_ROOT)) return;
  const installedId = await programIdOf(PROGRAM_ROOT);
  const holds = saved?.installedIds.includes(installedId);
  const selection = afterStart(saved && holds ? saved : { installedIds: [installedId], programId: installedId });
  let { trial } = selection;
  try {
    if (selection.programId === installedId && !copies.has(installedId) && !isCheckout(PROGRAM_ROOT))
      await copyInstalled(copies);
    if (JSON.stringify(selection) !== JSON.stringify(saved)) await copies.select(daemon, selection);
    await copies.removeUnused();
  } catch (error) {
    output.warn([`can't keep a copy of the program in ${copies.folder}: ${messageOf(error)}`]);
    trial = undefined;
  }
  if (selection.failure && !trial) output.warn([`the upgrade failed: ${selection.failure.reason}`]);
  if (trial) await runTrial(copies, daemon, trial);
  else if (copies.has(selection.programId)) await runCopy(copies.rootOf(selection.programId));
}
