import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, open, readdir, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { Refusal } from './errors.ts';
import { hasCode } from './fs.ts';

export type Unlock = () => Promise<void>;

export async function isListening(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    return !hasCode(error, 'ECONNREFUSED', 'ENOENT');
  } finally {
    socket.destroy();
  }
}

/**
 * Creates the folder and locks it for this process. The lock is a listening socket, which the kernel closes when the
 * process ends. Unlike a pid file, it can't be stale after a reboot, and it is visible from other namespaces. Each
 * process listens first and looks for others second, so two that start together can't both win.
 */
export async function lockFolder(folder: string, holder: string): Promise<Unlock> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const handle = await open(folder, 'r');
  // A socket's path is cut off at about 100 bytes.
  const shortPath = process.platform === 'linux' ? `/proc/self/fd/${handle.fd}` : folder;
  const own = `${randomBytes(4).toString('hex')}.lock`;
  const server = createServer((socket) => socket.destroy()).unref();
  const unlock: Unlock = async () => {
    await new Promise((resolve) => server.close(resolve));
    await handle.close();
  };
  try {
    await once(server.listen({ path: join(shortPath, own) }), 'listening');
    for (const name of await readdir(folder)) {
      if (name === own || !name.endsWith('.lock')) continue;
      if (await isListening(join(shortPath, name))) {
        throw new Refusal(
          'conflict',
          `another ${holder} is already using ${folder}; stop it, or give another --data-dir`,
        );
      }
      await rm(join(folder, name), { force: true });
    }
  } catch (error) {
    await unlock();
    throw error;
  }
  return unlock;
}
