// Writes and starts a unit, waits for its daemon to come up, and undoes the change if the daemon exits.

import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import gte from 'semver/functions/gte.js';
import { decodeToken, encodeToken } from '../../shared/api/token.ts';
import { ProgramCopies } from '../../shared/program/copies.ts';
import { versionIn } from '../../shared/program/files.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { agentFolder, managerFolder } from '../../shared/util/data-dir.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { readFileIfThere, removeIfEmpty, writePrivateFile } from '../../shared/util/fs.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { VERSION } from '../../shared/util/version.ts';
import { pause } from '../../shared/util/wait.ts';
import { type Ready, readReady } from '../daemon/ready.ts';
import { proxyFileText, writeProxyFile } from './proxy-file.ts';
import { type Invocation, invocationOf, lastLogLines, removeUnit, systemctl, writeUnit } from './systemd.ts';
import { joinFile, PROXY_FILE, type Role, readyFile, unitName } from './unit.ts';

const POLL_MS = 200;
/** On a slow machine, asking systemd without a rest would take half of the CPU from the daemon that is starting. */
const REST_PER_POLL = 5;

/** A unit to install or replace. */
export interface Change {
  role: Role;
  dataDir: string;
  text: string;
  /** The text of the unit that is being replaced, if any. */
  earlierText: string | undefined;
  /** The proxy variables that were given, from `proxyLines`. Unset for an agent, which doesn't use them. */
  proxies?: Map<string, string> | undefined;
  join: string | undefined;
  timeoutMs: number;
}

/** A daemon that went back after a failed upgrade runs the installed version again, if that is no older. */
async function preferInstalled(role: Role, dataDir: string): Promise<void> {
  const copies = new ProgramCopies(dataDir);
  const selection = await copies.selection(role);
  if (selection && gte(VERSION, versionIn(selection.programId))) await rm(copies.selectionFile(role));
}

async function launch(
  { role, dataDir, text, earlierText, proxies, join }: Change,
  earlierProxies?: string,
): Promise<Invocation> {
  await writeUnit(role, text);
  if (proxies) await writeProxyFile(proxyFileText(earlierProxies, proxies));
  if (earlierText !== undefined) await systemctl('stop', unitName(role));
  await preferInstalled(role, dataDir);
  await systemctl('enable', '--no-reload', unitName(role));
  await rm(readyFile(role), { force: true });
  try {
    // The token is re-encoded, because the decoder skips stray characters that systemd would interpret in this file.
    if (join) await writePrivateFile(joinFile(role), `BERTH_JOIN=${encodeToken(decodeToken(join))}\n`);
    await systemctl('start', unitName(role));
    return await invocationOf(role);
  } finally {
    // Delete the token, or a node that was removed from the cluster would join again at its next start.
    await rm(joinFile(role), { force: true });
  }
}

async function withLastLogLines(headline: string, invocation: Invocation): Promise<string> {
  const lines = await lastLogLines(invocation);
  return lines.length === 0 ? headline : [`${headline}:`, ...lines.map((line) => `  ${line}`)].join('\n');
}

/** Waits for the ready file. Returns undefined at the deadline, and throws if the daemon exits. */
async function watch({ role, timeoutMs }: Change, first: Invocation): Promise<Ready | undefined> {
  const deadlineMs = performance.now() + timeoutMs;
  for (;;) {
    const askedMs = performance.now();
    const ready = await readReady(readyFile(role));
    const { id, isRunning } = await invocationOf(role);
    if (id !== first.id || !isRunning) throw new Error(await withLastLogLines(`${unitName(role)} ended`, first));
    if (ready || performance.now() >= deadlineMs) return ready;
    await pause(systemClock, Math.max(POLL_MS, REST_PER_POLL * (performance.now() - askedMs)));
  }
}

async function undo(
  { role, dataDir, text, earlierText, proxies }: Change,
  newFolders: string[],
  earlierProxies?: string,
): Promise<string> {
  // Restore the unit before stopping. On a full disk this throws, which leaves the earlier daemon running.
  if (earlierText !== undefined) await writeUnit(role, earlierText);
  await systemctl('stop', unitName(role));
  const copies = new ProgramCopies(dataDir);
  if (newFolders.includes(copies.folder)) await copies.removeAll();
  for (const folder of newFolders) await removeIfEmpty(folder);
  if (earlierText === undefined) await removeUnit(role);
  if (proxies) await writeProxyFile(earlierProxies);
  if (earlierText === undefined) return 'The unit was removed again.';
  await systemctl('start', unitName(role));
  return text === earlierText
    ? 'The unit is as it was, and was started again.'
    : 'The earlier unit was put back, and started.';
}

/** If the daemon exits, the change is undone. A daemon that is only slow stays: its manager or etcd may come later. */
export async function startUnit(change: Change): Promise<Ready> {
  const { role, dataDir, join, timeoutMs } = change;
  const folders = [new ProgramCopies(dataDir).folder, managerFolder(dataDir), agentFolder(dataDir), dataDir];
  const newFolders = folders.filter((folder) => !existsSync(folder));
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
    await withLastLogLines(`${unitName(role)} runs, but is not up after ${formatDuration(timeoutMs)}`, invocation),
    `It stays installed and keeps trying; "journalctl -fu ${unitName(role)}" shows how it goes.`,
    'A slow machine may only need more time. "berth doctor --local" checks this one, its firewall too.',
    ...(join ? ['The token is not saved: if the unit restarts before it has joined, run this again.'] : []),
  ];
  throw new Error(lines.join('\n'));
}
