import { once } from 'node:events';
import { chmod, link, lstat, mkdir, rm, rmdir } from 'node:fs/promises';
import type { Server } from 'node:http';
import { dirname, join } from 'node:path';
import { SOCKET_NAME, socketFolder } from '../../shared/model/swarm-socket.ts';
import { Refusal } from '../../shared/util/errors.ts';
import { isListening, lockFolder } from '../../shared/util/lock.ts';

/** Removes what a crash has left, or the empty folder that Docker makes for a bind whose source is missing. */
async function clear(path: string): Promise<void> {
  const found = await lstat(path).catch(() => undefined);
  if (!found) return;
  if (found.isDirectory()) return rmdir(path);
  if (!found.isSocket()) throw new Error('something that is no socket has that name');
  if (await isListening(path)) throw new Error('another program is listening there');
  await rm(path);
}

/**
 * Listens in the socket's own folder, and hard-links the socket to `path`. Returns a function that stops listening. The
 * folder is never removed, since containers have it mounted.
 */
export async function listenAt(server: Server, path: string): Promise<() => Promise<void>> {
  const folder = socketFolder(path);
  const inner = join(folder, SOCKET_NAME);
  await mkdir(dirname(path), { recursive: true });
  await clear(path);
  const unlock = await lockFolder(folder, 'manager').catch((error: unknown) => {
    throw error instanceof Refusal ? new Error('another manager is listening there') : error;
  });
  try {
    // Docker may have created the folder. Mode 0700 keeps other users out until the socket has its own mode.
    await chmod(folder, 0o700);
    await clear(inner);
    await once(server.listen(inner), 'listening');
    await chmod(inner, 0o600);
    await link(inner, path);
  } catch (error) {
    server.close();
    await unlock();
    throw error;
  }
  const own = await lstat(inner);
  return async () => {
    if ((await lstat(path).catch(() => undefined))?.ino === own.ino) await rm(path, { force: true });
    server.close();
    server.closeAllConnections();
    await unlock();
  };
}
