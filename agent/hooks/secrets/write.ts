import { type FileHandle, mkdir, open, rename, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import type { Entry, FileMount, Tree } from '../../../shared/model/secrets.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { EngineError } from '../../docker/engine.ts';
import { removeTree } from './secrets-folder.ts';

function modeOf({ mode }: FileMount, entry: Entry): number {
  if (mode === undefined) return entry.mode ?? (entry.type === 'folder' ? 0o555 : 0o444);
  // Whoever may read the files must also be able to enter their folders.
  return entry.type === 'folder' ? mode | ((mode & 0o444) >> 2) : mode;
}

async function finish(handle: FileHandle, file: FileMount, entry: Entry): Promise<void> {
  const [uid, gid] = [file.uid ?? entry.uid ?? 0, file.gid ?? entry.gid ?? 0];
  try {
    if (entry.type === 'file') await handle.writeFile(entry.base64, 'base64');
    // A file meant for root stays with the agent's user. The container's root can read it anyway.
    if (uid || gid) await handle.chown(uid || -1, gid || -1);
    await handle.chmod(modeOf(file, entry));
    await handle.sync();
  } catch (error) {
    if (!hasCode(error, 'EPERM', 'EINVAL')) throw error;
    const what = `the ${file.kind} ${file.name} is to belong to ${uid}:${gid}`;
    throw new EngineError(
      'refused',
      `${what}, but this agent can't change a file's owner; run it as root, or leave out uid and gid`,
    );
  } finally {
    await handle.close();
  }
}

/** Writes a secret or config at `path` atomically: even after a power cut, it is either complete or absent. */
export async function writeTree(path: string, file: FileMount, tree: Tree): Promise<void> {
  const draft = `${path}.new`;
  await removeTree(draft);
  for (const entry of tree) {
    const at = join(draft, entry.path);
    if (entry.type === 'folder') await mkdir(at, { mode: 0o700 });
    else if (entry.type === 'link') await symlink(entry.to, at);
    else await finish(await open(at, 'wx', 0o600), file, entry);
  }
  // Folders get their modes last, innermost first, because those modes may lock the agent out.
  for (const entry of tree.toReversed())
    if (entry.type === 'folder') await finish(await open(join(draft, entry.path), 'r'), file, entry);
  await rename(draft, path);
}
