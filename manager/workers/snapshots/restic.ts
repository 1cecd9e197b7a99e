// Runs restic on one repository. It works with restic 0.14 and later.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdir } from 'node:fs/promises';
import type { Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { passwordInUrl, type RepositoryAccess, shownRepository } from '../../../shared/model/restic.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { hider, MIN_SECRET_LENGTH, withoutTerminalCodes } from '../../../shared/util/text.ts';
import { BERTH_TAG, type Contents, contentsOf } from '../../core/snapshots/sets.ts';

/**
 * Ends restic when its own input ends, as it does if the manager is killed. It holds restic's input open until then,
 * because restic would take the end of that for the end of the file, and save half an archive as a whole one.
 */
const WATCHDOG = 'read -r line; kill -INT "$1"; sleep 3; kill -KILL "$1"';
const MAX_ERROR_CHARACTERS = 8192;
const MAX_ERROR_LINES = 4;
const FORGET_AT_ONCE = 500;
/** Lines of restic's errors that say nothing about the cause: hints, stack traces and progress. */
const NOISE =
  /^(Is there a repository|the `unlock` command|storage ID|signal interrupt|github\.com|main\.|runtime\.|golang\.org|\t)/;

/** Another restic holds a lock that is not stale. */
export class Locked extends Refusal {}

/** A file that is saved only if `whole` resolves too. */
export interface Upload {
  file: string;
  host: string;
  tags: string[];
  stream: Readable;
  whole?: Promise<unknown>;
}

type Talk = (stdin: Writable, stdout: Readable) => Promise<string>;

export class Restic {
  readonly shown: string;
  private readonly access: RepositoryAccess;
  private readonly cacheFolder: string | undefined;
  private readonly hide: (text: string) => string;

  constructor(access: RepositoryAccess, cacheFolder?: string) {
    const { repository, environment } = access;
    this.access = access;
    this.cacheFolder = cacheFolder;
    this.shown = shownRepository(repository);
    const secrets = Object.entries(environment).filter(([name]) => /SECRET|PASS|KEY|TOKEN|SAS/.test(name));
    this.hide = hider(
      [passwordInUrl(repository) ?? '', ...secrets.map(([, value]) => value)].filter(
        ({ length }) => length >= MIN_SECRET_LENGTH,
      ),
    );
  }

  /** The repository's own id. */
  async id(signal: AbortSignal): Promise<string> {
    const config = await this.run(['cat', 'config', '--no-lock'], signal);
    return JSON.parse(config.slice(config.indexOf('{'))).id;
  }

  /** Opens the repository, or creates it in a place that has nothing in it. */
  async openOrCreate(signal: AbortSignal): Promise<{ id: string; isNew: boolean }> {
    const { repository } = this.access;
    const entries = repository.startsWith('/') ? await entriesOf(repository) : undefined;
    if (entries?.length && !entries.includes('config'))
      throw new Refusal('conflict', `${repository} has files in it, and is no restic repository; give an empty folder`);
    try {
      if (entries?.length !== 0) return { id: await this.id(signal), isNew: false };
    } catch (error) {
      if (entries || !/does not exist|no such file|unable to open config/i.test(messageOf(error))) throw error;
    }
    await this.run(['init'], signal);
    return { id: await this.id(signal), isNew: true };
  }

  /** Reads take no lock, so that no lock can hold up a restore, and a read-only repository will do for one. */
  async contents(signal: AbortSignal): Promise<Contents> {
    const listed = await this.run(['snapshots', '--json', '--no-lock', `--tag=${BERTH_TAG}`], signal);
    return contentsOf(JSON.parse(listed.trim().split('\n').at(-1) ?? '') ?? []);
  }

  /** Gives the new snapshot's id. */
  async save({ file, host, tags, stream, whole }: Upload, signal: AbortSignal): Promise<string> {
    const flags = [`--stdin-filename=${file}`, `--host=${host}`, ...tags.map((tag) => `--tag=${tag}`)];
    const printed = await this.run(
      ['backup', '--stdin', '--json', '--quiet', ...flags],
      signal,
      async (stdin, stdout) => {
        const fed = Promise.all([pipeline(stream, stdin, { end: false }), whole]).then(() => stdin.end());
        return (await Promise.all([text(stdout), fed]))[0];
      },
    );
    const [, id] = /"snapshot_id":"(\w+)"/.exec(printed) ?? [];
    if (!id) throw new Refusal('conflict', `restic did not say that it has saved ${file}`);
    return id;
  }

  /** Ends `to` only if all of the file has been read, and has matched its checksums. */
  async dump({ resticId, file }: { resticId: string; file: string }, to: Writable, signal: AbortSignal): Promise<void> {
    await this.run(['dump', '--no-lock', '--quiet', '--', resticId, file], signal, (_stdin, stdout) =>
      pipeline(stdout, to, { end: false }).then(() => ''),
    );
    to.end();
  }

  async forget(ids: string[], signal: AbortSignal): Promise<void> {
    for (let at = 0; at < ids.length; at += FORGET_AT_ONCE)
      await this.run(['forget', '--quiet', '--', ...ids.slice(at, at + FORGET_AT_ONCE)], signal);
  }

  async prune(signal: AbortSignal): Promise<void> {
    await this.run(['prune', '--quiet'], signal);
  }

  /** A lock that is not exclusive is held by a restic that only adds files, so the check goes ahead without its own. */
  async check(signal: AbortSignal): Promise<void> {
    const args = ['check', '--read-data', '--quiet'];
    await this.run(args, signal).catch((error: unknown) => {
      if (!(error instanceof Locked) || error.message.includes('is locked exclusively')) throw error;
      return this.run([...args, '--no-lock'], signal);
    });
  }

  /** Removes only stale locks: those of a process on this host that has gone, and any not renewed for 30 minutes. */
  async removeStaleLocks(signal: AbortSignal): Promise<void> {
    await this.run(['unlock'], signal);
  }

  private async run(
    args: string[],
    signal: AbortSignal,
    talk: Talk = (_stdin, stdout) => text(stdout),
  ): Promise<string> {
    signal.throwIfAborted();
    const { repository, password, environment } = this.access;
    const inherited = Object.entries(process.env).filter(([name]) => !/^(RESTIC|BERTH)_/.test(name));
    const env = {
      ...Object.fromEntries(inherited),
      ...environment,
      RESTIC_REPOSITORY: repository,
      RESTIC_PASSWORD: password,
    };
    const cache = this.cacheFolder ? [`--cache-dir=${this.cacheFolder}`, '--cleanup-cache'] : ['--no-cache'];
    // In a session of its own, ssh finds no terminal to ask its questions on.
    const restic = spawn('restic', [...cache, ...args], { env, detached: true });
    await once(restic, 'spawn').catch((error: unknown) => {
      const cause = hasCode(error, 'ENOENT') ? 'is not installed' : `can't be started (${messageOf(error)})`;
      throw new Refusal('conflict', `restic ${cause} on the manager's host; "apt install restic" installs it`);
    });
    const watchdog = spawn('/bin/sh', ['-c', WATCHDOG, 'sh', String(restic.pid)], {
      stdio: ['pipe', 'ignore', 'ignore', restic.stdin],
      detached: true,
    });
    let [complaints, failure]: [string, unknown] = ['', undefined];
    const stop = (): void => void watchdog.stdin?.destroy();
    watchdog.on('error', () => restic.kill('SIGKILL'));
    restic.on('exit', () => watchdog.kill('SIGKILL'));
    restic.stdin.on('error', () => undefined);
    restic.stderr.setEncoding('utf8').on('data', (more: string) => {
      complaints = (complaints + more).slice(-MAX_ERROR_CHARACTERS);
    });
    signal.addEventListener('abort', stop);
    if (signal.aborted) stop();
    const exited = once(restic, 'exit');
    const complained = once(restic.stderr, 'close');
    const printed = talk(restic.stdin, restic.stdout).catch((error: unknown) => {
      // A broken pipe only shows that restic has ended, and its own words say why.
      if (restic.exitCode === null && !hasCode(error, 'EPIPE', 'ECONNRESET')) failure = error;
      stop();
      return undefined;
    });
    const [code] = await exited;
    signal.removeEventListener('abort', stop);
    const output = code === 0 ? await printed : undefined;
    if (output !== undefined) return output;
    // An ssh that restic has left behind would keep the pipe open.
    await Promise.race([complained, once(AbortSignal.timeout(1000), 'abort')]);
    for (const stream of [restic.stdout, restic.stderr]) stream.destroy();
    throw failure ?? this.errorOf(complaints, signal.aborted ? messageOf(signal.reason) : undefined);
  }

  private errorOf(complaints: string, stoppedBecause: string | undefined): Refusal {
    const lines = withoutTerminalCodes(this.hide(complaints))
      .split(/[\r\n]+/)
      .map(plainLine)
      .filter((line) => line.trim() && !NOISE.test(line.trimStart()) && !NOISE.test(line) && line !== this.shown);
    const said = [...new Set(lines.map((line) => line.trim()))].slice(-MAX_ERROR_LINES).join('; ');
    if (stoppedBecause) return new Refusal('conflict', `${this.shown}: ${stoppedBecause}${said && ` (${said})`}`);
    if (/wrong password or no key/.test(said))
      return new Refusal('conflict', `the password does not open ${this.shown}`);
    const [, holder] = /already locked (.*?)(;|$)/.exec(said) ?? [];
    if (holder) return new Locked('conflict', `${this.shown} is locked ${holder}`);
    return new Refusal('conflict', `${this.shown}: ${said || 'restic was killed'}`);
  }
}

/** With `--json`, later releases of restic write errors as JSON too. */
function plainLine(line: string): string {
  try {
    const { message, error } = JSON.parse(line);
    return String(message ?? error.message).replace(/^Fatal: |\n.*/gs, '');
  } catch {
    return line.replace(/^Fatal: /, '');
  }
}

async function entriesOf(folder: string): Promise<string[]> {
  try {
    return (await readdir(folder)).filter((name) => name !== 'lost+found');
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return [];
    throw new Refusal('conflict', `the manager can't use ${folder} as a folder: ${messageOf(error)}`);
  }
}
