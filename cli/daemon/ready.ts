import { readFile } from 'node:fs/promises';
import type { NewToken, TokenRequest } from '../../shared/api/schemas.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';
import { Cluster } from '../client/cluster.ts';
import { defaultDataDir } from '../client/credential.ts';
import type { Output } from '../output/output.ts';
import { shellWord } from '../output/text.ts';
import { within } from '../time.ts';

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

/** Nobody asked for it, and it stays in a terminal's scrollback, so its life is short. */
const SHOWN_TOKEN: TokenRequest = { kind: 'agent', ttlMs: 3_600_000 };
const TOKEN_TIMEOUT_MS = 5000;

export function whatIsUp({ managers, leading, node }: Ready): string {
  if (!managers) return `This machine is the node ${node}, and is connected to its manager.`;
  const at = managers.join(', ');
  if (node) return `Berth is up: the manager is at ${at}, and this machine is the node ${node}.`;
  return `The manager is up at ${at}${leading ? '' : ', and does not lead for now'}.`;
}

async function makeToken(dataDir: string): Promise<string | undefined> {
  // Never BERTH_TOKEN or a login, which may be another cluster's.
  const cluster = new Cluster(async () => decodeToken(await readFile(localTokenFile(dataDir), 'utf8')));
  try {
    return (await within(TOKEN_TIMEOUT_MS, cluster.call<NewToken>('POST', '/v1/tokens', SHOWN_TOKEN), new Error()))
      .token;
  } catch {
    // A standby may have no leader yet. The hint then says how to get one.
    return undefined;
  } finally {
    cluster.close();
  }
}

/**
 * Only a terminal gets a token: any other output ends up in the journal or in some tool's log. It goes through `echo`,
 * which is part of the shell, since sudo logs its command line.
 */
export async function howToJoin(
  output: Output,
  dataDir: string,
  command: 'agent' | 'install agent',
): Promise<string[]> {
  const token = output.stdout.isTTY && !output.json ? await makeToken(dataDir) : undefined;
  const line = `echo ${token ?? 'TOKEN'} | sudo berth ${command} --join -`;
  if (token) return ['To add a machine, paste this on it within an hour:', `  ${line}`];
  const isDefault = dataDir === defaultDataDir(process.env, process.getuid?.());
  const where = isDefault ? '--cluster local' : `--data-dir ${shellWord(dataDir)}`;
  return ['To add a machine:', `  here:   berth token agent ${where}`, `  there:  ${line}`];
}
