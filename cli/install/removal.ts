import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { clearHost, joinedName, listRunning, type RunningContainer } from '../../agent/index.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import { removeIfEmpty } from '../../shared/util/fs.ts';
import { lockFolder, type Unlock } from '../../shared/util/lock.ts';
import type { Log } from '../../shared/util/log.ts';
import type { Output } from '../output/output.ts';
import {
  checkNothingMounted,
  clearFolder,
  clearRun,
  type Folder,
  foldersIn,
  hasManager,
  keepNodeFiles,
} from './host-files.ts';
import { findUnits, hasSystemd, removeUnit, systemctl } from './systemd.ts';
import { type Role, type Settings, unitName } from './unit.ts';

/** What there is of Berth around one data directory. */
export interface Installation {
  dataDir: string;
  units: { role: Role; settings: Settings }[];
  folders: Folder[];
  node: string | undefined;
}

/** An installation that can be removed now. */
export interface Removal extends Installation {
  /** Undefined: it has no node, or Docker can't be reached and so the node's containers stay. */
  stopping: RunningContainer[] | undefined;
  /** Where a manager's state goes. */
  aside: string;
}

export interface RemovalOptions {
  force?: boolean;
  timeout: number;
}

/** With `isOnly`, that of this data directory alone. Otherwise those of all units too. */
export async function findInstallations(ownDataDir: string, isOnly: boolean): Promise<Installation[]> {
  const all = (await findUnits()).flatMap(({ role, settings }) => (settings ? [{ role, settings }] : []));
  const dataDirs = new Set([ownDataDir, ...(isOnly ? [] : all.map(({ settings }) => settings.dataDir))]);
  const found: Installation[] = [];
  for (const dataDir of dataDirs) {
    const units = all.filter(({ settings }) => settings.dataDir === dataDir);
    if (units.length > 0 && process.getuid?.() !== 0) throw new Error('removing a unit needs root; use sudo');
    const folders = await foldersIn(dataDir);
    const node = folders.some(({ holder }) => holder === 'agent') ? await joinedName(dataDir) : undefined;
    if (units.length + folders.length > 0) found.push({ dataDir, units, folders, node });
  }
  return found;
}

function pathsIn(settings: Settings | undefined, flag: string): string[] {
  return (settings?.flags ?? [])
    .filter((word) => word.startsWith(`${flag}=/`))
    .map((word) => word.slice(flag.length + 1));
}

function agentSettingsOf({ units }: Installation): Settings | undefined {
  return units.find(({ role }) => role !== 'manager')?.settings;
}

/** Its containers are on the engine that its unit names, whichever the caller's shell does. */
async function asItsAgent<Result>(installation: Installation, work: () => Promise<Result>): Promise<Result> {
  const settings = agentSettingsOf(installation);
  if (!settings) return work();
  const own = process.env;
  const neutral = Object.entries(own).filter(([name]) => !/^(DOCKER|BERTH)_/.test(name));
  process.env = { ...Object.fromEntries(neutral), ...settings.env };
  return work().finally(() => {
    process.env = own;
  });
}

async function claim({ path, holder }: Folder): Promise<Unlock> {
  return lockFolder(path, holder).catch((error: unknown) => {
    throw error instanceof Refusal ? new Error(`a running ${holder} uses ${path}; stop it first`) : error;
  });
}

/** Throws if it can't be removed now, and changes nothing. */
export async function planRemoval(
  installation: Installation,
  { force }: RemovalOptions,
  output: Output,
): Promise<Removal> {
  const { units, folders, node, dataDir } = installation;
  for (const folder of folders)
    if (!units.some(({ role }) => role === 'up' || role === folder.holder)) await (await claim(folder))();
  const aside = join(dataDir, `uninstalled-${new Date().toISOString().replace(/[-:]|\.\d+/g, '')}`);
  if (node === undefined) return { ...installation, aside, stopping: undefined };
  const stopping = await asItsAgent(installation, () => listRunning(dataDir)).catch((error: unknown) => {
    if (!force)
      throw new Error(`Docker can't be reached: ${messageOf(error)}\nStart it, or give --force to go on without it.`);
    output.warn([`Docker can't be reached, so the containers, images, devices and rules of ${node} stay`]);
    return undefined;
  });
  return { ...installation, aside, stopping };
}

async function clearNode(installation: Installation, timeoutMs: number, output: Output): Promise<void> {
  // What the hardware is doesn't matter any more.
  const warn = (fields: object, message: string): void => output.warn('probe' in fields ? [] : [message]);
  const log: Log = { debug: () => undefined, info: () => undefined, warn, error: warn };
  const config = pathsIn(agentSettingsOf(installation), '--config').find((file) => existsSync(file));
  await asItsAgent(installation, () => clearHost({ dataDir: installation.dataDir, config, log }, timeoutMs));
}

/** The units and the data go last, so that a run which fails half-way can be repeated. */
async function remove(removal: Removal, timeoutMs: number, output: Output): Promise<void> {
  const { units, folders, dataDir, aside } = removal;
  if (hasSystemd()) for (const { role } of units) await systemctl('stop', unitName(role));
  if (hasManager(removal)) await keepNodeFiles(dataDir);
  if (removal.stopping) await clearNode(removal, timeoutMs, output);
  for (const folder of folders) await checkNothingMounted(folder);
  for (const folder of folders) {
    const unlock = await claim(folder);
    await clearFolder(folder, aside).finally(unlock);
  }
  for (const { role } of units) await removeUnit(role);
  await removeIfEmpty(dataDir);
}

export async function removeAll(removals: Removal[], options: RemovalOptions, output: Output): Promise<void> {
  const sockets = removals.flatMap(({ units }) => units.flatMap(({ settings }) => pathsIn(settings, '--swarm-api')));
  try {
    for (const each of removals) await remove(each, options.timeout, output);
    if (process.getuid?.() === 0) await clearRun(sockets);
  } catch (error) {
    throw new Error(`${messageOf(error)}\nBerth is only partly removed. Run "berth uninstall" again to go on.`);
  }
}
