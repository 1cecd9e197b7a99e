// A daemon's own part of `berth upgrade`. The old version fetches the new one and restarts. The new one, once it is up,
// ends its trial and replaces the installed program. If it doesn't get that far, launch.ts goes back.
import { renameSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import gte from 'semver/functions/gte.js';
import { copyFiles, flush, removeFolder, unpack } from '../../shared/program/archive.ts';
import { type DaemonName, ProgramCopies } from '../../shared/program/copies.ts';
import { isCheckout, manifestOf, PROGRAM_ROOT, programFiles, programIdOf } from '../../shared/program/files.ts';
import type { SelfUpgrade, UpgradeAnswer, UpgradeOrder } from '../../shared/protocol/upgrade.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import { VERSION } from '../../shared/util/version.ts';
import { installedRoot, STEADY_MS } from './launch.ts';
import type { Daemon } from './lifetime.ts';

const DOWNLOAD_TIMEOUT_MS = 10 * 60_000;
const WORKING: UpgradeAnswer = { state: 'working' };

/** Puts the running program where the installed one is, so that `berth` is the new version for every user. */
async function replaceInstalled(root: string): Promise<void> {
  const beside = (ending: string): string => join(dirname(root), `.${basename(root)}.${ending}`);
  const [fresh, old] = [beside('new'), beside('old')];
  await Promise.all([fresh, old].map(removeFolder));
  try {
    await copyFiles(PROGRAM_ROOT, await programFiles(PROGRAM_ROOT), fresh);
    await flush(fresh);
    // Between these two, the unit has no program to start.
    renameSync(root, old);
    renameSync(fresh, root);
  } finally {
    await removeFolder(fresh);
  }
  await removeFolder(old);
}

export class DaemonUpgrade implements SelfUpgrade {
  private readonly name: DaemonName;
  private readonly daemon: Daemon;
  private readonly copies: ProgramCopies;
  private readonly log: Log;
  /** The latest order that this process has acted on. */
  private taken: { attempt: string; answer: UpgradeAnswer } | undefined;
  private isConfirming = false;

  constructor(name: DaemonName, daemon: Daemon, dataDir: string, log: Log) {
    this.name = name;
    this.daemon = daemon;
    this.copies = new ProgramCopies(dataDir);
    this.log = log;
  }

  async advance(order: UpgradeOrder, download: () => Promise<Readable>): Promise<UpgradeAnswer> {
    const { trial, failure } = (await this.copies.selection(this.name)) ?? {};
    if (gte(VERSION, order.version)) return trial?.hasStarted || this.isConfirming ? WORKING : { state: 'done' };
    if (failure?.attempt === order.attempt) return { state: 'failed', reason: failure.reason };
    if (this.taken?.attempt === order.attempt || this.taken?.answer === WORKING) return this.taken.answer;
    const taken = { attempt: order.attempt, answer: WORKING };
    this.taken = taken;
    this.restartInto(order, download).catch((error: unknown) => {
      this.log.error({}, `can't upgrade to ${order.version}: ${messageOf(error)}`);
      taken.answer = { state: 'failed', reason: `${messageOf(error).slice(0, 1000)}. It still runs ${VERSION}` };
    });
    return WORKING;
  }

  /** Call this when the daemon is up. If this is a new version's trial, the trial ends once it has stayed up a while. */
  noteUp(): void {
    this.confirm()
      .catch((error: unknown) => this.log.warn({}, `can't finish the upgrade on this machine: ${messageOf(error)}`))
      .finally(() => {
        this.isConfirming = false;
      });
  }

  private async fetch(version: string, download: () => Promise<Readable>): Promise<string> {
    this.log.info({}, `fetching Berth ${version}`);
    const { checkRuns } = await import('../../shared/program/check.ts');
    return this.copies.withDraft(async (draft) => {
      const [root, packed] = [join(draft, 'program'), await download()];
      const deadline = setTimeout(() => packed.destroy(new Error('the download took too long')), DOWNLOAD_TIMEOUT_MS);
      await unpack(packed, root).finally(() => clearTimeout(deadline));
      const { version: sent } = await manifestOf(root);
      if (sent !== version) throw new Error(`the manager sent ${sent}`);
      await checkRuns(root);
      return this.copies.keep(root);
    });
  }

  private async restartInto(order: UpgradeOrder, download: () => Promise<Readable>): Promise<void> {
    const { copies, name, log } = this;
    const { version, attempt, programId: named, startTimeoutMs } = order;
    const programId = named && copies.has(named) ? named : await this.fetch(version, download);
    await copies.select(name, {
      installedIds: [await programIdOf(installedRoot()), programId],
      programId: await programIdOf(PROGRAM_ROOT),
      trial: { programId, attempt, timeoutMs: startTimeoutMs },
    });
    log.info({}, `restarting into Berth ${version}`);
    this.daemon.restart(async () => (await copies.selection(name))?.trial !== undefined);
  }

  private async confirm(): Promise<void> {
    const { copies, name, daemon } = this;
    const { trial, installedIds = [] } = (await copies.selection(name)) ?? {};
    if (!trial?.hasStarted) return;
    await sleep(STEADY_MS);
    if (daemon.ending) return;
    const { programId } = trial;
    this.isConfirming = true;
    await copies.select(name, { installedIds, programId });
    this.log.info({}, `upgraded to Berth ${VERSION}`);
    const root = installedRoot();
    if (!isCheckout(root) && (await programIdOf(root)) !== programId) await replaceInstalled(root);
    await copies.select(name, { installedIds: [await programIdOf(root)], programId });
    await copies.removeUnused();
  }
}
