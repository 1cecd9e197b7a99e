// `berth cp`. Its rules for what goes where are those of `docker cp`.

import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { lstat, mkdtemp, readdir, realpath, rm, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import type { Command } from 'commander';
import { Option } from 'commander';
import type { Copy, Destination } from '../../shared/protocol/exec.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { CopyOptions } from '../client/archives.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty } from '../flags.ts';
import { Output } from '../output/output.ts';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

interface CopyFlags extends CopyOptions {
  slot?: string;
  index?: string;
  node?: string;
}

/** A path in a container. */
interface Remote {
  of: string;
  path: string;
  slot?: string | undefined;
  node?: string | undefined;
}

/** A local path with a colon in it is written with its folder: `./a:b`. */
function splitRemote(argument: string): Remote | undefined {
  const [, of, path] = /^([^./:][^/:]*):(.*)$/s.exec(argument) ?? [];
  if (of && !path) throw new InputError(`${argument} has no path after its colon`);
  return of && path ? { of, path } : undefined;
}

/** `dir/.` stands for what is in the folder. */
const isContents = (path: string): boolean => /(^|\/)\.$/.test(path);

async function transfer(context: Context, copy: Remote & Copy, stdin: Readable, stdout: PassThrough): Promise<void> {
  const { runSession } = await import('../client/exec-session.ts');
  const leader = await context.cluster.leader();
  context.nameCluster(leader);
  await runSession(
    leader,
    { type: 'copy', ...copy },
    { stdin, output: new Output({ stdout, stderr: context.output.stderr }) },
  );
  stdout.end();
}

/** The files are unpacked beside their place first, so that a copy that is cut off changes nothing here. */
async function copyOut(context: Context, remote: Remote, target: string, options: CopyOptions): Promise<void> {
  const stream = new PassThrough();
  const copy = { ...remote, direction: 'out' as const, followsLink: options.followLink };
  const download = (): Promise<void> => transfer(context, copy, Readable.from([]), stream);
  if (target === '-') {
    stream.pipe(context.output.stdout, { end: false });
    return download();
  }
  const { moveInto, unpack } = await import('../client/archives.ts');
  const existing = await stat(target).catch(() => undefined);
  const place = existing ? await realpath(target) : resolve(target);
  const folder = existing?.isDirectory() ? place : dirname(place);
  if (!(await stat(folder).catch(() => undefined))?.isDirectory())
    throw new InputError(`there is no folder ${dirname(target)}`);
  if (existing && !existing.isFile() && !existing.isDirectory())
    throw new InputError(`${target} is not a file or a folder; "-" writes a tar stream to standard output`);
  const staging = await mkdtemp(join(folder, '.berth-cp-'));
  const interrupted = (signal: NodeJS.Signals): void => {
    rmSync(staging, { recursive: true, force: true, maxRetries: 3 });
    process.kill(process.pid, signal);
  };
  for (const signal of STOP_SIGNALS) process.once(signal, interrupted);
  try {
    await Promise.all([download(), unpack(stream, staging, options)]);
    const [name] = isContents(remote.path) || remote.path === '/' ? [] : await readdir(staging);
    const source = join(staging, name ?? '');
    if (!existing && target.endsWith('/') && !(await lstat(source)).isDirectory())
      throw new InputError(`there is no folder ${target}`);
    await moveInto(source, existing?.isDirectory() ? join(place, name ?? '') : place);
  } finally {
    for (const signal of STOP_SIGNALS) process.off(signal, interrupted);
    stream.destroy();
    await rm(staging, { recursive: true, force: true });
  }
}

async function copyIn(context: Context, source: string, remote: Remote, options: CopyOptions): Promise<void> {
  const { packPath } = await import('../client/archives.ts');
  const isFolder = source === '-' || (await (options.followLink ? stat : lstat)(source)).isDirectory();
  const answer = new PassThrough();
  async function* archive(): AsyncGenerator<Buffer> {
    const [line] = await once(answer, 'data');
    const { kind, name }: Destination = JSON.parse(String(line));
    const needsFolder = source === '-' || (!isFolder && remote.path.endsWith('/'));
    if (kind !== 'folder' && needsFolder) throw new Error(`the container has no folder ${remote.path}`);
    if (kind === 'file' && isFolder) throw new Error(`${remote.path} is a file, and ${source} is a folder`);
    const own = isContents(source) ? '.' : basename(resolve(source));
    yield* source === '-' ? process.stdin : packPath(source, kind === 'folder' ? own : name, options);
  }
  await transfer(context, { ...remote, direction: 'in' }, Readable.from(archive()), answer);
}

/** As under Compose, a copy to a service goes to each of its containers. */
async function receivers({ api }: Context, remote: Remote): Promise<Remote[]> {
  const isService = (await api.call('GET /v1/services')).some(({ name }) => name === remote.of);
  if (!isService || remote.slot !== undefined) return [remote];
  const tasks = await api.call('GET /v1/tasks', { query: { of: `service/${remote.of}`, node: remote.node } });
  const running = tasks.filter(
    ({ service, containerId, desired }) => service === remote.of && containerId && desired === 'running',
  );
  return running.length > 1 ? running.map(({ id }) => ({ of: id, path: remote.path })) : [remote];
}

export function addCp(program: Command, context: Context): void {
  program
    .command('cp')
    .description(
      'Copy files between this machine and a container on any node\n\nIt follows the rules of `docker cp`, and needs no shell in the image. A copy to a service goes to each of its replicas.',
    )
    .argument('<source>', 'a local path, SERVICE:PATH, TASK:PATH, or - for a tar stream on stdin')
    .argument('<destination>', 'the same; - writes a tar stream to stdout')
    .option('-a, --archive', 'keep the owners of the files')
    .option('-L, --follow-link', 'if the source is a symbolic link, copy what it leads to')
    .option('--slot <slot>', 'use only the replica in this slot', nonEmpty)
    .addOption(new Option('--index <slot>').argParser(nonEmpty).conflicts('slot').hideHelp())
    .option('--node <node>', 'use only the tasks on this node', nonEmpty)
    .addHelpText(
      'after',
      examples('berth cp demo_db:/tmp/dump.sql .', 'berth cp site/. demo_web:/usr/share/nginx/html'),
    )
    .action(async (source: string, destination: string, flags: CopyFlags) => {
      const { output, names } = context;
      const [from, to] = [splitRemote(source), splitRemote(destination)];
      const given = from ?? to;
      if (!given || (from && to))
        throw new InputError('exactly one of the two paths has to be in a container, written as SERVICE:PATH');
      if (destination === '-' && output.json)
        throw new InputError('the tar stream goes to standard output, so there is no --json');
      if (to && source !== '-' && !(await lstat(source).catch(() => undefined)))
        throw new InputError(`there is no file or folder ${source}`);
      const remote = { ...given, of: await names.service(given.of), slot: flags.slot ?? flags.index, node: flags.node };
      const targets = from ? [remote] : await receivers(context, remote);
      if (source === '-' && targets.length > 1)
        throw new InputError(
          `standard input can go to one container only, and ${remote.of} has ${targets.length}; add --slot`,
        );
      for (const each of targets)
        await (from ? copyOut(context, each, destination, flags) : copyIn(context, source, each, flags));
      const where = targets.length > 1 ? `, in ${targets.length} containers` : '';
      if (destination !== '-')
        output.result({ source, destination, containers: targets.length }, () => [
          `Copied ${source} to ${destination}${where}.`,
        ]);
    });
}
