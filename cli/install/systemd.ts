// Berth's units on this machine, through systemctl and journalctl.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { chmod, rm } from 'node:fs/promises';
import { promisify } from 'node:util';
import { messageOf } from '../../shared/util/errors.ts';
import { readFileIfThere, writePrivateFile } from '../../shared/util/fs.ts';
import {
  joinFile,
  PROXY_FILE,
  ROLES,
  type Role,
  readyFile,
  type Settings,
  settingsIn,
  unitFile,
  unitName,
} from './unit.ts';

const LAST_LINES = 5;

/** An installed unit file. */
export interface Unit {
  role: Role;
  text: string;
  /** Undefined if `berth install` didn't write the unit. */
  settings: Settings | undefined;
}

/** One run of a unit's daemon. */
export interface Invocation {
  id: string;
  isRunning: boolean;
}

async function call(program: string, ...args: string[]): Promise<string> {
  try {
    return (await promisify(execFile)(program, args)).stdout;
  } catch (error) {
    throw new Error((error as { stderr?: string }).stderr?.trim() || messageOf(error));
  }
}

export function systemctl(...args: string[]): Promise<string> {
  return call('systemctl', ...args);
}

export function hasSystemd(): boolean {
  return existsSync('/run/systemd/system');
}

export async function findUnits(): Promise<Unit[]> {
  const units: Unit[] = [];
  for (const role of ROLES) {
    const text = await readFileIfThere(unitFile(role));
    if (text !== undefined) units.push({ role, text, settings: settingsIn(text) });
  }
  return units;
}

/** Reloads systemd only if it must, because a reload can take NVIDIA cards away from running containers. */
export async function writeUnit(role: Role, text: string): Promise<void> {
  const isLoaded =
    (await readFileIfThere(unitFile(role))) === text &&
    (await systemctl('show', '--property=NeedDaemonReload', unitName(role))).trim() === 'NeedDaemonReload=no';
  if (isLoaded) return;
  await writePrivateFile(unitFile(role), text);
  await chmod(unitFile(role), 0o644);
  await systemctl('daemon-reload');
}

/** Disables a unit and deletes its files. The caller must have stopped the daemon. */
export async function removeUnit(role: Role): Promise<void> {
  await systemctl('disable', unitName(role));
  // reset-failed fails for a unit that systemd has already forgotten, which is fine.
  if (hasSystemd()) await systemctl('reset-failed', unitName(role)).catch(() => undefined);
  for (const file of [unitFile(role), joinFile(role), readyFile(role)]) await rm(file, { force: true });
  if (role !== 'agent') await rm(PROXY_FILE, { force: true });
  if (hasSystemd()) await systemctl('daemon-reload');
}

export async function invocationOf(role: Role): Promise<Invocation> {
  const shown = await systemctl('show', '--property=InvocationID,SubState', unitName(role));
  return { id: /^InvocationID=(.*)$/m.exec(shown)?.[1] ?? '', isRunning: /^SubState=running$/m.test(shown) };
}

function problemIn(line: string): string[] {
  try {
    const { level, msg } = JSON.parse(line);
    return level === 'warn' || level === 'error' ? [String(msg)] : [];
  } catch {
    return line ? [line.replace(/^error: /, '')] : [];
  }
}

/** The last warnings and errors that one run of the daemon logged. */
export async function lastLogLines({ id }: Invocation): Promise<string[]> {
  try {
    await call('journalctl', '--sync');
    const log = await call('journalctl', '--quiet', '--output=cat', '--lines=50', `_SYSTEMD_INVOCATION_ID=${id}`);
    return [...new Set(log.split('\n').flatMap(problemIn))].slice(-LAST_LINES);
  } catch (error) {
    return [`its log can't be read: ${messageOf(error)}`];
  }
}
