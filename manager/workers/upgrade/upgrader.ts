// Upgrades the cluster: it takes a backup, and then has each manager and each agent upgrade itself, one at a time.
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import type { ManagerKeys, ManagerView } from '../../../shared/api/managers.ts';
import type { UpgradeView } from '../../../shared/api/upgrade.ts';
import { pack } from '../../../shared/program/archive.ts';
import { ProgramCopies } from '../../../shared/program/copies.ts';
import { PROGRAM_ROOT, programFiles, programIdOf } from '../../../shared/program/files.ts';
import { UPGRADE_AGENT, type UpgradeAnswer, type UpgradeOrder } from '../../../shared/protocol/upgrade.ts';
import { encryptBackup } from '../../../shared/util/backup-file.ts';
import { InputError, messageOf, Refusal } from '../../../shared/util/errors.ts';
import { writePrivateFile } from '../../../shared/util/fs.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { formatBytes, formatDuration } from '../../../shared/util/quantity.ts';
import { readAtMost } from '../../../shared/util/streams.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { pause, withDeadline } from '../../../shared/util/wait.ts';
import {
  beginUpgrade,
  checkCanUpgrade,
  recordTurn,
  recordUpgraded,
  recordUpgradeFailure,
  type UpgradeRequest,
  upgradeUnderWay,
} from '../../core/commands/upgrade.ts';
import type { Upgrade } from '../../core/state/records.ts';
import { type Daemon, isBehind, liveUpgrade, nextToUpgrade, upgradeView } from '../../core/views/upgrade.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import { runWorker, type WorkerContext } from '../run.ts';

export const MAX_PACKAGE_BYTES = 64 * 1024 * 1024;
const POLL_MS = 250;
/** How often to look whether a daemon that was away has returned. */
const AWAY_POLL_MS = 2000;
const CALL_TIMEOUT_MS = 10_000;
/** Beyond the new version's time to come up: what the earlier one has to come back. */
const RETURN_MS = 90_000;
/** Beyond that: what a daemon has to fetch and unpack the program. */
const FETCH_MS = 15 * 60_000;

/** The cluster's managers, this one included. */
export interface Managers {
  list(): ManagerView[];
  /** Passes an order to a standby, or to this manager's own process. */
  order(
    manager: Pick<Daemon, 'name' | 'isLeader'>,
    order: UpgradeOrder,
    download: () => Promise<Readable>,
  ): Promise<UpgradeAnswer>;
}

interface Parts extends WorkerContext {
  /** The manager's folder in the data directory. */
  folder: string;
  managers: Managers;
  takeBackup(): Promise<Buffer>;
  readKeys(): Promise<ManagerKeys>;
}

export class Upgrader {
  private readonly parts: Parts;
  private readonly copies: ProgramCopies;
  private readonly requests = new KeyedMutex();
  private wake = (): void => undefined;

  constructor(parts: Parts) {
    this.parts = parts;
    this.copies = new ProgramCopies(dirname(parts.folder));
    runWorker(parts, (signal) => void this.run(signal));
  }

  view(): Promise<UpgradeView> {
    return this.parts.loop.read((state) => upgradeView(state, this.parts.managers.list(), VERSION));
  }

  /** Begins an upgrade to a package. With none, it is to this manager's version. */
  begin(upload: Readable | undefined, startTimeoutMs: number, actor: string): Promise<UpgradeView> {
    const { loop, managers } = this.parts;
    return this.requests.take('upgrade', async () => {
      const request = { version: VERSION, startTimeoutMs, ...(upload && (await this.receive(upload))) };
      await loop.submit((tx) => beginUpgrade(tx, managers.list(), request, actor));
      this.wake();
      return this.view();
    });
  }

  /** The program that the cluster is being upgraded to, with its modules, as a gzipped tar stream. */
  async program(): Promise<Readable> {
    const { version = VERSION, programId } = liveUpgrade(this.parts.state, VERSION) ?? {};
    const isOwn = version === VERSION;
    if (!isOwn && !(programId && this.copies.has(programId)))
      throw new Refusal('conflict', 'the package was sent to a manager that no longer leads; send it again');
    const root = isOwn || !programId ? PROGRAM_ROOT : this.copies.rootOf(programId);
    return pack(root, await programFiles(root));
  }

  private async receive(upload: Readable): Promise<Omit<UpgradeRequest, 'startTimeoutMs'>> {
    const { state, managers } = this.parts;
    const packed = await readAtMost(upload, MAX_PACKAGE_BYTES);
    if (!packed)
      throw new InputError(`it has more than ${formatBytes(MAX_PACKAGE_BYTES)}, so it is not a package of Berth`);
    const { openPackage, completePackage } = await import('./package.ts');
    return this.copies.withDraft(async (draft) => {
      const { version, programId: sentId } = await openPackage(packed, draft);
      if (isBehind({ version }, VERSION))
        throw new InputError(
          `it is Berth ${version}, and the manager has ${VERSION}; docs/upgrades.md says how to go back`,
        );
      if (version === VERSION && sentId !== (await programIdOf(PROGRAM_ROOT)))
        throw new InputError(
          `the manager runs another build of ${VERSION}; give this one a higher version, or run "berth upgrade" with no package`,
        );
      checkCanUpgrade(state, managers.list(), version);
      if (version === VERSION || upgradeUnderWay(state, managers.list())) return { version };
      const programId = await this.copies.keep(await completePackage(packed, draft));
      return { version, programId, backup: await this.backUp() };
    });
  }

  /** The backup's key is the cluster's sealing key, which lies beside it anyway, so nobody has to give or keep one. */
  private async backUp(): Promise<UpgradeView['backup']> {
    const { folder, takeBackup, readKeys, managers } = this.parts;
    const file = join(folder, 'before-upgrade.backup');
    const secret = Buffer.from((await readKeys()).sealingKey.trim());
    await writePrivateFile(file, await encryptBackup(await takeBackup(), secret));
    const [manager = ''] = managers.list().find(({ role }) => role === 'leader')?.addresses ?? [];
    return { file, keyFile: join(folder, 'sealing.key'), manager };
  }

  private async run(signal: AbortSignal): Promise<void> {
    const { state, clock, log, managers } = this.parts;
    while (!signal.aborted) {
      const woken = new Promise<void>((resolve) => {
        this.wake = resolve;
      });
      const upgrade = liveUpgrade(state, VERSION);
      if (!upgrade || upgrade.failure !== undefined || upgrade.waiting.length === 0) {
        await woken;
        continue;
      }
      const daemon = nextToUpgrade(state, managers.list());
      if (!daemon) await pause(clock, AWAY_POLL_MS, signal, woken);
      else
        await this.upgrade(daemon, upgrade, signal).catch((error: unknown) => {
          if (!signal.aborted) log.warn({}, `the upgrade is held up: ${messageOf(error)}`);
          return pause(clock, AWAY_POLL_MS, signal);
        });
    }
  }

  /**
   * Repeats the order until the daemon is done or has failed. A node that goes away before it has taken the order loses
   * its turn, and gets another when it returns.
   */
  private async upgrade(daemon: Daemon, upgrade: Upgrade, signal: AbortSignal): Promise<void> {
    const { state, loop, clock, dispatcher, managers } = this.parts;
    const { version, attempt, programId, startTimeoutMs } = upgrade;
    if (daemon.kind === 'node' && !upgrade.current && !dispatcher.streamsOf(daemon.id))
      return pause(clock, POLL_MS, signal);
    await loop.submit((tx) => recordTurn(tx, attempt, daemon));
    const fail = (reason: string): Promise<void> =>
      loop.submit((tx) => recordUpgradeFailure(tx, attempt, daemon, reason));
    const silenceMs = startTimeoutMs + RETURN_MS;
    const startMs = clock.monotonicMs();
    let heardAtMs = startMs;
    const isItsTurn = (): boolean =>
      state.cluster.upgrade?.attempt === attempt && nextToUpgrade(state, managers.list())?.id === daemon.id;
    while (!signal.aborted && isItsTurn()) {
      const answer = await this.order(daemon, { version, attempt, programId, startTimeoutMs }).catch(messageOf);
      if (signal.aborted) return;
      const nowMs = clock.monotonicMs();
      if (typeof answer === 'string') {
        if (nowMs - heardAtMs > silenceMs)
          return fail(`it has not answered for ${formatDuration(silenceMs)} (${answer})`);
        if (daemon.kind === 'node') dispatcher.expectRestart(daemon.id);
      } else if (answer.state === 'done') return loop.submit((tx) => recordUpgraded(tx, attempt, daemon));
      else if (answer.state === 'failed') return fail(answer.reason);
      else heardAtMs = nowMs;
      if (nowMs - startMs > FETCH_MS + silenceMs)
        return fail(`it is not done after ${formatDuration(FETCH_MS + silenceMs)}`);
      await pause(clock, POLL_MS, signal);
    }
  }

  private order(daemon: Daemon, params: UpgradeOrder): Promise<UpgradeAnswer> {
    const { state, clock, managers } = this.parts;
    const node = daemon.kind === 'node' ? state.nodes.get(daemon.id) : undefined;
    const send = (signal: AbortSignal): Promise<UpgradeAnswer> =>
      node
        ? callNode(this.parts, node, { call: UPGRADE_AGENT, params, signal })
        : managers.order(daemon, params, () => this.program());
    return withDeadline(clock, CALL_TIMEOUT_MS, send, new Error('no answer'));
  }
}
