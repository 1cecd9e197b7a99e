import { readFile } from 'node:fs/promises';
import type { NewToken, TokenRequest } from '../../shared/api/schemas.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { localTokenFile } from '../../shared/util/data-dir.ts';
import { InputError } from '../../shared/util/errors.ts';
import { Cluster } from '../client/cluster.ts';
import { defaultDataDir, readToken } from '../client/credential.ts';
import type { Output } from '../output/output.ts';
import { within } from '../time.ts';
import type { Ready } from './ready.ts';

/** Nobody asked for it, and it stays in a terminal's scrollback, so its life is short. */
const SHOWN_TOKEN: TokenRequest = { kind: 'agent', ttlMs: 3_600_000 };
const TOKEN_TIMEOUT_MS = 5000;
const MAX_TOKEN_LENGTH = 65_536;

export function shellWord(text: string): string {
  if (/^[\w./:=,-]+$/.test(text)) return text;
  // A terminal is never sent a control character, so the shell has to make it.
  const spelt = (character: string): string => `'$'\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}''`;
  return `'${text.replaceAll("'", "'\\''").replace(/\p{Cc}/gu, spelt)}'`;
}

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

/** The token that `--join` gives: `-` stands for stdin. Throws InputError. */
export async function readJoinToken(flag: string | undefined): Promise<string | undefined> {
  if (flag === undefined) return undefined;
  let token = flag;
  if (flag === '-') {
    if (process.stdin.isTTY)
      throw new InputError('--join - reads the token from a pipe: echo TOKEN | berth … --join -');
    token = '';
    for await (const text of process.stdin.setEncoding('utf8')) {
      token += text;
      if (token.length > MAX_TOKEN_LENGTH) break;
    }
  }
  readToken(token, '--join');
  return token.trim();
}
