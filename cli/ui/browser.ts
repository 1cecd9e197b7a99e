import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

/** The program that opens a page, if there is a screen to show one on. Under sudo a browser would run as root. */
export function openerOf(env: NodeJS.ProcessEnv, platform: NodeJS.Platform): string | undefined {
  if (env.BROWSER) return env.BROWSER;
  if (env.SUDO_USER) return undefined;
  if (platform === 'darwin') return 'open';
  if (platform === 'win32') return 'explorer.exe';
  return env.DISPLAY || env.WAYLAND_DISPLAY ? 'xdg-open' : undefined;
}

/**
 * Opens the link through a private file that leads to it, since every user can read a program's arguments. The file
 * is in plain sight in the home, the one place that a browser from a snap can read. Gives what removes it.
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
