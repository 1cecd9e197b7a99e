// The steps of `berth uninstall`: find what is installed, check that it can be removed, and remove it.

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { clearHost, joinedName, listOnEngine, type RunningContainer } from '../../agent/index.ts';
import { ProgramCopies } from '../../shared/program/copies.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import { removeIfEmpty } from '../../shared/util/fs.ts';
import { lockFolder, type Unlock } from '../../shared/util/lock.ts';
import type { Log } from '../../shared/util/log.ts';
import type { Output } from '../output/output.ts';
import {
  checkNothingMounted,
  clearFolder,
  type Folder,
  foldersIn,
  hasManager,
  keepNodeFiles,
  removeRunFiles,
} from './host-files.ts';
import { findUnits, hasSystemd, removeUnit, systemctl } from './systemd.ts';
import { type Role, type Settings, unitName } from './unit.ts';

/** The units, folders and node that belong to one data directory. */
export interface Installation {
  dataDir: string;
  units: { role: Role; settings: Settings }[];
  folders: Folder[];
  node: string | undefined;
}

/** An installation that has been checked, with what removing it will do. */
export interface Removal extends Installation {
  /** The containers to stop. Undefined if there is no node, or if Docker can't be reached and the containers stay. */
  stopping: RunningContainer[] | undefined;
  /** The standbys' copies, which stay. */
  copies: Awaited<ReturnType<typeof listOnEngine>>['copies'];
  /** The folder that a manager's state is moved to. */
  aside: string;
}

export interface RemovalOptions {
  force?: boolean;
  timeout: number;
}

/** Finds the installation in `ownDataDir` and, unless `isOnly` is set, those of all installed units. */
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

/** Runs `work` with the unit's environment, so that it reaches the agent's Docker engine and not the caller's. */
async function withAgentEnvironment<Result>(installation: Installation, work: () => Promise<Result>): Promise<Result> {
  const settings = agentSettingsOf(installation);
  if (!settings) return work();
  const own = process.env;
  const neutral = Object.entries(own).filter(([name]) => !/^(DOCKER|BERTH)_/.test(name));
  process.env = { ...Object.fromEntries(neutral), ...settings.env };
  return work().finally(() => {
    process.env = own;
  });
}

async function lockOrFail({ path, holder }: Folder): Promise<Unlock> {
  return lockFolder(path, holder).catch((error: unknown) => {
    throw error instanceof Refusal ? new Error(`a running ${holder} uses ${path}; stop it first`) : error;
  });
}

/** Works out what a removal will do, and throws if it can't be done now. It changes nothing. */
export async function planRemoval(
  installation: Installation,
  { force }: RemovalOptions,
  output: Output,
): Promise<Removal> {
  const { units, folders, node, dataDir } = installation;
  for (const folder of folders)
    if (!units.some(({ role }) => role === 'up' || role === folder.holder)) await (await lockOrFail(folder))();
  const aside = join(dataDir, `uninstalled-${new Date().toISOString().replace(/[-:]|\.\d+/g, '')}`);
  if (node === undefined) return { ...installation, aside, stopping: undefined, copies: [] };
  const found = await withAgentEnvironment(installation, () => listOnEngine(dataDir)).catch((error: unknown) => {
    if (!force)
      throw new Error(`Docker can't be reached: ${messageOf(error)}\nStart it, or give --force to go on without it.`);
    output.warn([`Docker can't be reached, so the containers, images, devices and rules of ${node} stay`]);
    return undefined;
  });
  return { ...installation, aside, stopping: found?.running, copies: found?.copies ?? [] };
}

async function clearNode(installation: Installation, timeoutMs: number, output: Output): Promise<void> {
  // Warnings from hardware probes are dropped: they don't matter on a node that is being removed. The closing notes name
  // the copies that stay.
  const warn = (fields: object, message: string): void =>
    output.warn('probe' in fields || 'standbyCopy' in fields ? [] : [message]);
  const log: Log = { debug: () => undefined, info: () => undefined, warn, error: warn };
  const config = pathsIn(agentSettingsOf(installation), '--config').find((file) => existsSync(file));
  await withAgentEnvironment(installation, () => clearHost({ dataDir: installation.dataDir, config, log }, timeoutMs));
}

/** The units and the data are removed last, so that an interrupted run can be repeated. */
async function remove(removal: Removal, timeoutMs: number, output: Output): Promise<void> {
  const { units, folders, dataDir, aside } = removal;
  if (hasSystemd()) for (const { role } of units) await systemctl('stop', unitName(role));
  if (hasManager(removal)) await keepNodeFiles(dataDir);
  if (removal.stopping) await clearNode(removal, timeoutMs, output);
  for (const folder of folders) await checkNothingMounted(folder);
  for (const folder of folders) {
    const unlock = await lockOrFail(folder);
    await clearFolder(folder, aside).finally(unlock);
  }
  for (const { role } of units) await removeUnit(role);
  await new ProgramCopies(dataDir).removeAll();
  await removeIfEmpty(dataDir);
}

export async function removeAll(removals: Removal[], options: RemovalOptions, output: Output): Promise<void> {
  const sockets = removals.flatMap(({ units }) => units.flatMap(({ settings }) => pathsIn(settings, '--swarm-api')));
  try {
    for (const each of removals) await remove(each, options.timeout, output);
    if (process.getuid?.() === 0) await removeRunFiles(sockets);
  } catch (error) {
    throw new Error(`${messageOf(error)}\nBerth is only partly removed. Run "berth uninstall" again to go on.`);
  }
}
