import { copyFile, mkdir, mkdtemp, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import type Docker from 'dockerode';
import { output } from './process.ts';

/** Where Debian's busybox-static puts it. */
export const BUSYBOX = '/bin/busybox';

/** Puts this machine's busybox into the root folder of an image. */
export async function addBusybox(root: string): Promise<void> {
  for (const folder of ['bin', 'etc', 'tmp']) await mkdir(join(root, folder), { recursive: true });
  await copyFile(BUSYBOX, join(root, 'bin/busybox'));
  const applets = (await output([BUSYBOX, '--list'])).split('\n').filter((applet) => applet !== 'busybox');
  await Promise.all(applets.map((applet) => symlink('busybox', join(root, 'bin', applet))));
}

/** Makes an image of this machine's busybox, with `page` as /www/index.html. */
export async function importBusybox(engine: Docker, image: string, page: string): Promise<void> {
  const scratch = await mkdtemp(join(tmpdir(), 'berth-image-'));
  const root = join(scratch, 'root');
  try {
    await addBusybox(root);
    await mkdir(join(root, 'www'));
    await writeFile(join(root, 'www/index.html'), `${page}\n`);
    const archive = join(scratch, 'root.tar');
    // The modes are set because a strict umask would make an image that only root can run.
    await output(['tar', '-C', root, '--owner=0', '--group=0', '--mode=a+rX', '-cf', archive, '.']);
    const progress = await text(await engine.importImage(archive, { repo: image }));
    // The engine answers 200 before it has read the archive, and tells of a failure in the body.
    if (progress.includes('"errorDetail"')) throw new Error(`could not make the image ${image}: ${progress}`);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
