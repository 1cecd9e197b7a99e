import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';

/** What a daemon says once it is up. systemd's own way to say so would hold up the boot of a node without a manager. */
export interface Ready {
  /** A manager's own addresses. */
  managers?: string[];
  leading?: boolean;
  node?: string;
}

export async function announce(ready: Ready): Promise<void> {
  const { BERTH_READY_FILE: file } = process.env;
  // A full /run is no reason for a daemon to end. Whoever waits for the file says that it never came.
  if (file) await writePrivateFile(file, JSON.stringify(ready)).catch(() => undefined);
}

export async function readReady(file: string): Promise<Ready | undefined> {
  const text = await readFileIfThere(file);
  return text === undefined ? undefined : JSON.parse(text);
}
