// What a daemon reports once it is up: a file for `berth install` to wait on, and a message for the user.
import { readFile } from 'node:fs/promises';
import type { NewToken, TokenRequest } from '../../shared/api/schemas.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import { Cluster } from '../client/cluster.ts';
import { defaultDataDir } from '../client/credential.ts';
import type { Output } from '../output/output.ts';
import { shellWord } from '../output/text.ts';

/**
 * The content of a daemon's ready file. Berth doesn't use systemd's own readiness notification, because that would hold
 * up the boot of a node whose manager is away.
 */
export interface Ready {
  /** A manager's own addresses. */
  managers?: string[];
  leading?: boolean;
  node?: string;
}

export async function writeReadyFile(ready: Ready): Promise<void> {
  const { BERTH_READY_FILE: file } = process.env;
  // A full /run must not stop the daemon. `berth install` reports that the file never came.
  if (file) await writePrivateFile(file, JSON.stringify(ready)).catch(() => undefined);
}

export async function readReady(file: string): Promise<Ready | undefined> {
  const text = await readFileIfThere(file);
  return text === undefined ? undefined : JSON.parse(text);
}

/** The join token printed at start-up is short-lived, because nobody asked for it and it stays in the scrollback. */
const SHOWN_TOKEN: TokenRequest = { kind: 'agent', ttlMs: 3_600_000 };
const TOKEN_TIMEOUT_MS = 5000;

export function describeReady({ managers, leading, node }: Ready): string {
  if (!managers) return `This machine is the node ${node}, and is connected to its manager.`;
  const at = managers.join(', ');
  if (node) return `Berth is up: the manager is at ${at}, and this machine is the node ${node}.`;
  return `The manager is up at ${at}${leading ? '' : ', and does not lead for now'}.`;
}

async function makeToken(dataDir: string): Promise<NewToken | undefined> {
  // Use this manager's own token. BERTH_TOKEN or a saved login may belong to another cluster.
  const cluster = new Cluster(async () => decodeToken(await readFile(localTokenFile(dataDir), 'utf8')));
  try {
    const make = (): Promise<NewToken> => cluster.api.call('POST /v1/tokens', { body: SHOWN_TOKEN });
    return await withDeadline(systemClock, TOKEN_TIMEOUT_MS, make, new Error());
  } catch {
    // A standby may have no leader yet. The hint then tells the user how to make a token.
    return undefined;
  } finally {
    cluster.close();
  }
}

/**
 * Tells the user how to add a machine. Only a terminal is shown a real token, because other output ends up in logs. The
 * token is piped from the shell's built-in `echo`, because sudo logs its command line.
 */
export async function howToJoin(output: Output, dataDir: string, { inForeground = false } = {}): Promise<string[]> {
  const made = output.stdout.isTTY && !output.json ? await makeToken(dataDir) : undefined;
  const isDefault = dataDir === defaultDataDir(process.env, process.getuid?.());
  const where = isDefault ? '--cluster local' : `--data-dir ${shellWord(dataDir)}`;
  const bare = made?.command
    ? ['To add a machine, paste this on it within an hour:', `  ${made.command}`]
    : ['To add a machine, paste on it the line that this prints:', `  berth token agent --command ${where}`];
  const byHand = `  echo ${made?.token ?? 'TOKEN'} | sudo berth agent --join -`;
  return inForeground ? [...bare, 'Or, where Berth is installed, run an agent in the foreground:', byHand] : bare;
}
