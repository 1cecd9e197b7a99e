// The copies of the program in a data directory. A daemon runs from such a copy, so that nothing which is installed later
// takes its files away, and so that it has a version to go back to if an upgrade fails.
import { constants, existsSync } from 'node:fs';
import { access, mkdir, mkdtemp, readdir, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, readFileIfThere, removeIfEmpty, writePrivateFile } from '../util/fs.ts';
import { flush, removeFolder } from './archive.ts';
import { MAIN_FILE, programIdOf } from './files.ts';

export const DAEMONS = ['up', 'manager', 'agent'] as const;
export type DaemonName = (typeof DAEMONS)[number];

const COPY = /^(\d+\.\d+\.\d+.*_[0-9a-f]{12}|\.draft-\w{6})$/;
/** A younger copy stays though no daemon runs it, since an upgrade may be about to. */
const UNUSED_MS = 3_600_000;

/** The first start of a new version. If that version doesn't come up and stay up, the daemon goes back. */
export interface Trial {
  programId: string;
  /** The run of `berth upgrade` that asked for it. */
  attempt: string;
  timeoutMs: number;
  hasStarted?: boolean;
  /** How the new version ended, if it did so by itself. */
  ending?: string;
}

/**
 * Which copy a daemon runs. The installed version reads this file at each start, and later versions write it, so its
 * fields never change.
 */
export interface Selection {
  /** The selection holds while the installed program is one of these. Any other was installed by hand, and wins. */
  installedIds: string[];
  programId: string;
  trial?: Trial | undefined;
  failure?: { attempt: string; version: string; reason: string } | undefined;
}

/** The copies in one data directory, and each daemon's selection. */
export class ProgramCopies {
  readonly folder: string;

  constructor(dataDir: string) {
    this.folder = join(dataDir, 'program');
  }

  rootOf(programId: string): string {
    return join(this.folder, programId);
  }

  has(programId: string): boolean {
    return existsSync(this.rootOf(programId));
  }

  selectionFile(daemon: DaemonName): string {
    return join(this.folder, `${daemon}.json`);
  }

  async selection(daemon: DaemonName): Promise<Selection | undefined> {
    const text = await readFileIfThere(this.selectionFile(daemon));
    return text === undefined ? undefined : JSON.parse(text);
  }

  select(daemon: DaemonName, selection: Selection): Promise<void> {
    return writePrivateFile(this.selectionFile(daemon), JSON.stringify(selection));
  }

  /** Runs `work` with an empty folder beside the copies, and removes that folder afterwards. */
  async withDraft<Result>(work: (draft: string) => Promise<Result>): Promise<Result> {
    await mkdir(this.folder, { recursive: true, mode: 0o700 });
    const draft = await mkdtemp(join(this.folder, '.draft-'));
    return work(draft).finally(() => removeFolder(draft));
  }

  /** Moves a whole program from a draft into its place, and returns its id. */
  async keep(root: string): Promise<string> {
    await access(join(root, MAIN_FILE), constants.X_OK).catch((error: unknown) => {
      if (!hasCode(error, 'EACCES')) throw error;
      throw new Error(`${MAIN_FILE} can't be run in ${this.folder}, as when that is mounted noexec`);
    });
    const programId = await programIdOf(root);
    await flush(root);
    // A manager and an agent that share the data directory may both have made the copy.
    await rename(root, this.rootOf(programId)).catch((error: unknown) => this.has(programId) || Promise.reject(error));
    return programId;
  }

  async removeUnused(): Promise<void> {
    const selections = await Promise.all(DAEMONS.map((daemon) => this.selection(daemon)));
    const used = selections.flatMap((each) => [each?.programId, each?.trial?.programId]);
    for (const name of await this.names()) {
      if (!used.includes(name) && Date.now() - (await stat(this.rootOf(name))).ctimeMs > UNUSED_MS)
        await this.remove(name);
    }
  }

  /** Removes the copies and the selections. The folder stays if it has anything else. */
  async removeAll(): Promise<void> {
    for (const daemon of DAEMONS) await rm(this.selectionFile(daemon), { force: true });
    for (const name of await this.names()) await this.remove(name);
    await removeIfEmpty(this.folder);
  }

  /** The copy first loses its name, so that one which is half removed is never run. */
  private remove(name: string): Promise<void> {
    return this.withDraft((draft) => rename(this.rootOf(name), join(draft, 'removed')));
  }

  private async names(): Promise<string[]> {
    return existsSync(this.folder) ? (await readdir(this.folder)).filter((name) => COPY.test(name)) : [];
  }
}
