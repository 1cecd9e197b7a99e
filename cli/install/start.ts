import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { decodeToken, encodeToken } from '../../shared/api/token.ts';
import { agentFolder, managerFolder } from '../../shared/util/data-dir.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { readFileIfThere, removeIfEmpty, writePrivateFile } from '../../shared/util/fs.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { type Ready, readReady } from '../daemon/ready.ts';
import { sleep } from '../time.ts';
import { proxyFileText, writeProxyFile } from './proxy-file.ts';
import { type Invocation, invocationOf, lastWords, removeUnit, systemctl, writeUnit } from './systemd.ts';
import { joinFile, PROXY_FILE, type Role, readyFile, unitName } from './unit.ts';

const POLL_MS = 200;

export interface Change {
  role: Role;
  dataDir: string;
  text: string;
  /** The unit that it replaces. */
  earlierText: string | undefined;
  /** The proxy variables that are given, from `proxyLines`. An agent has no use for them. */
  proxies?: Map<string, string> | undefined;
  join: string | undefined;
  timeoutMs: number;
}

async function launch(
  { role, text, earlierText, proxies, join }: Change,
  earlierProxies?: string,
): Promise<Invocation> {
  await writeUnit(role, text);
  if (proxies) await writeProxyFile(proxyFileText(earlierProxies, proxies));
  if (earlierText !== undefined) await systemctl('stop', unitName(role));
  await systemctl('enable', unitName(role));
  await rm(readyFile(role), { force: true });
  try {
    // Written anew, since the decoder passes over characters that would mean something in this file.
    if (join) await writePrivateFile(joinFile(role), `BERTH_JOIN=${encodeToken(decodeToken(join))}\n`);
    await systemctl('start', unitName(role));
    return await invocationOf(role);
  } finally {
    // With a token at hand, a node that was removed from the cluster would join again at its next start.
    await rm(joinFile(role), { force: true });
  }
}

async function withLastWords(headline: string, invocation: Invocation): Promise<string> {
  const lines = await lastWords(invocation);
  return lines.length === 0 ? headline : [`${headline}:`, ...lines.map((line) => `  ${line}`)].join('\n');
}

/** Undefined if it still runs at the deadline, and isn't up. */
async function watch({ role, timeoutMs }: Change, first: Invocation): Promise<Ready | undefined> {
  const deadlineMs = performance.now() + timeoutMs;
  for (;;) {
    const ready = await readReady(readyFile(role));
    const { id, isRunning } = await invocationOf(role);
    if (id !== first.id || !isRunning) throw new Error(await withLastWords(`${unitName(role)} ended`, first));
    if (ready || performance.now() >= deadlineMs) return ready;
    await sleep(POLL_MS);
  }
}

async function undo(
  { role, earlierText, proxies }: Change,
  newFolders: string[],
  earlierProxies?: string,
): Promise<string> {
  // First: on a full disk nothing was changed, and the earlier daemon must not be stopped with no way to start it.
  if (earlierText !== undefined) await writeUnit(role, earlierText);
  await systemctl('stop', unitName(role));
  for (const folder of newFolders) await removeIfEmpty(folder);
  if (earlierText === undefined) await removeUnit(role);
  if (proxies) await writeProxyFile(earlierProxies);
  if (earlierText === undefined) return 'The unit was removed again.';
  await systemctl('start', unitName(role));
  return 'The earlier unit was put back, and started.';
}

/** A daemon that ends is taken back. One that is only slow goes on, since its manager or its etcd may come later. */
export async function startUnit(change: Change): Promise<Ready> {
  const { role, dataDir, join, timeoutMs } = change;
  const newFolders = [managerFolder(dataDir), agentFolder(dataDir), dataDir].filter((folder) => !existsSync(folder));
  const earlierProxies = change.proxies && (await readFileIfThere(PROXY_FILE));
  let invocation: Invocation;
  try {
    invocation = await launch(change, earlierProxies);
    const ready = await watch(change, invocation);
    if (ready) return ready;
  } catch (error) {
    const outcome = await undo(change, newFolders, earlierProxies).catch(
      (second: unknown) => `Undoing that failed too: ${messageOf(second)}`,
    );
    throw new Error(`${messageOf(error)}\n${outcome}`);
  }
  const lines = [
    await withLastWords(`${unitName(role)} runs, but is not up after ${formatDuration(timeoutMs)}`, invocation),
    `It stays installed and keeps trying; "journalctl -fu ${unitName(role)}" shows how it goes.`,
    ...(join ? ['The token is not saved: if the unit restarts before it has joined, run this again.'] : []),
  ];
  throw new Error(lines.join('\n'));
}
