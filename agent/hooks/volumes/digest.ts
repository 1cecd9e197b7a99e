import { createHash } from 'node:crypto';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { TreeDigest } from '../../../shared/protocol/volumes.ts';

/** Of the tree in a tar stream, so that it doesn't depend on who wrote the stream, or on the names of users. */
export async function digestOf(archive: Readable): Promise<TreeDigest> {
  const entries = (await import('tar-stream')).extract();
  const [tree, extras] = [createHash('sha256'), createHash('sha256')];
  let count = 0;
  const hashAll = async (): Promise<void> => {
    for await (const entry of entries) {
      count++;
      const { name, type, size, linkname, mode, devmajor, devminor, uid, gid, mtime } = entry.header;
      const pax = (entry.header as { pax?: Record<string, string> | null }).pax ?? {};
      const owner = [Number(pax.uid ?? uid), Number(pax.gid ?? gid)];
      const permissions = (mode ?? 0) & 0o7777;
      tree.update(JSON.stringify([name, type, size, linkname, permissions, owner, devmajor, devminor]));
      const attributes = Object.entries(pax).filter(([key]) => key.startsWith('SCHILY.xattr.'));
      extras.update(JSON.stringify([pax.mtime ?? mtime, attributes.sort()]));
      for await (const chunk of entry) tree.update(chunk as Buffer);
    }
  };
  await Promise.all([pipeline(archive, entries), hashAll()]);
  // Even an empty volume has its own folder. Two archives that were both lost would otherwise match.
  if (count === 0) throw new Error("the volume's archive is empty");
  return { tree: tree.digest('hex'), extras: extras.digest('hex') };
}
