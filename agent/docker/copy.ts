// Copies files out of a container and into one, through the engine, so that the image needs no `tar` or shell.
import { randomUUID } from 'node:crypto';
import { open, unlink, writeFile } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { addAbortSignal, PassThrough } from 'node:stream';
import type { Copy, Destination } from '../../shared/protocol/exec.ts';
import type { DockerClient } from './client.ts';
import type { RunningCommand } from './engine.ts';
import { unlessNotFound } from './errors.ts';

const FOLDER_BIT = 2 ** 31;
/** A large copy is limited only by its client, whose going ends it. */
const NO_DEADLINE_MS = 2 ** 31 - 1;

/** What a path is, after any link. As in `docker cp`, a relative path starts at the container's root. */
async function lookAt(
  api: DockerClient,
  id: string,
  path: string,
): Promise<{ path: string; kind: Destination['kind'] }> {
  const found = await api.statPath(id, path);
  const real = found?.linkTarget ? await api.statPath(id, found.linkTarget) : found;
  const kind = !real ? 'missing' : real.mode >= FOLDER_BIT ? 'folder' : 'file';
  return { path: found?.linkTarget || path, kind };
}

async function* asOutput(chunks: AsyncIterable<Buffer>): RunningCommand['output'] {
  for await (const bytes of chunks) yield { source: 'stdout', bytes };
}

const NOTHING = { write: async () => false, endInput: async () => undefined, resize: async () => undefined };

async function copyOut(api: DockerClient, id: string, copy: Copy, signal: AbortSignal): Promise<RunningCommand> {
  const path = copy.followsLink ? (await lookAt(api, id, copy.path)).path : copy.path;
  const archive = await api.getArchive(id, path, { signal }).catch(unlessNotFound);
  if (!archive) throw new Error(`the container has no ${copy.path}`);
  return { ...NOTHING, output: asOutput(archive), exitCode: async () => 0 };
}

async function copyIn(api: DockerClient, id: string, copy: Copy, signal: AbortSignal): Promise<RunningCommand> {
  const { path, kind } = await lookAt(api, id, copy.path);
  const folder = kind === 'folder' ? path : posix.dirname(path);
  if (kind === 'missing' && (await lookAt(api, id, folder)).kind !== 'folder')
    throw new Error(`the container has no folder ${folder}`);
  const destination: Destination = { kind, name: posix.basename(path) };
  // The engine replaces each file as it arrives. So it gets the archive only once that is whole, and then to the end.
  const name = join(process.env.TMPDIR ?? '/var/tmp', `berth-cp-${randomUUID()}`);
  const spool = await open(name, 'wx+', 0o600);
  await unlink(name);
  const input = new PassThrough().on('error', () => undefined);
  async function unpack(): Promise<void> {
    await writeFile(spool, addAbortSignal(signal, input));
    const archive = spool.createReadStream({ start: 0, autoClose: false });
    await api.putArchive(id, folder, archive, { timeoutMs: NO_DEADLINE_MS }).finally(() => archive.destroy());
  }
  const unpacked = unpack().finally(() => spool.close());
  const isOver = unpacked.then(
    () => false,
    () => false,
  );
  async function* output(): AsyncGenerator<Buffer> {
    yield Buffer.from(`${JSON.stringify(destination)}\n`);
    await unpacked;
  }
  return {
    ...NOTHING,
    output: asOutput(output()),
    write: (bytes) =>
      Promise.race([isOver, new Promise<boolean>((resolve) => input.write(bytes, (error) => resolve(!error)))]),
    endInput: async () => void input.end(),
    exitCode: async () => 0,
  };
}

export function copyFiles(api: DockerClient, id: string, copy: Copy, signal: AbortSignal): Promise<RunningCommand> {
  return (copy.direction === 'in' ? copyIn : copyOut)(api, id, copy, signal);
}
