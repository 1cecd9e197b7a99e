// Opens the link of `berth ui` in the user's browser.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

/** The program that opens a page. There is none without a display, or under sudo, where a browser would run as root. */
export function openerOf(env: NodeJS.ProcessEnv, platform: NodeJS.Platform): string | undefined {
  if (env.BROWSER) return env.BROWSER;
  if (env.SUDO_USER) return undefined;
  if (platform === 'darwin') return 'open';
  if (platform === 'win32') return 'explorer.exe';
  return env.DISPLAY || env.WAYLAND_DISPLAY ? 'xdg-open' : undefined;
}

/**
 * Opens the link through a private redirect file, because the link holds a key and every user can read a program's
 * arguments. The file is in a visible folder of the home, the only place that a snap browser can read. Returns a
 * function that removes the file.
 */
export async function openInBrowser(opener: string, url: string): Promise<() => Promise<void>> {
  const folder = await mkdtemp(join(homedir(), 'berth-ui-'));
  const remove = (): Promise<void> => rm(folder, { recursive: true, force: true });
  try {
    const file = join(folder, 'open.html');
    const page = `<!doctype html><title>Berth</title><meta http-equiv="refresh" content="0;url=${url}">\n`;
    await writeFile(file, page, { mode: 0o600 });
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('BERTH_')));
    const browser = spawn(opener, [file], { env, stdio: 'ignore', detached: true });
    browser.unref();
    await once(browser, 'spawn');
    return remove;
  } catch (error) {
    await remove();
    throw error;
  }
}
