import { existsSync } from 'node:fs';
import { clearHost, engineTrouble, joinedName } from '../../agent/index.ts';
import { messageOf, Refusal } from '../../shared/errors.ts';
import { lockFolder, type Unlock } from '../../shared/host/lock.ts';
import type { Log } from '../../shared/log.ts';
import type { Output } from '../output/output.ts';
import { checkNothingMounted, clearRun, type Folder, foldersIn, removeFolder, removeIfEmpty } from './remains.ts';
import { findUnits, hasSystemd, removeUnit, systemctl } from './systemd.ts';
import { type Role, type Settings, unitName } from './unit.ts';

/** What there is of Berth around one data directory. */
export interface Installation {
  dataDir: string;
  units: { role: Role; settings: Settings }[];
  folders: Folder[];
  node: string | undefined;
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

/** Throws if it can't be removed now, and changes nothing. Gives whether its node can be cleared. */
async function check(installation: Installation, { force }: RemovalOptions, output: Output): Promise<boolean> {
  const { units, folders, node } = installation;
  for (const folder of folders)
    if (!units.some(({ role }) => role === 'up' || role === folder.holder)) await (await claim(folder))();
  if (node === undefined) return false;
  const trouble = await asItsAgent(installation, engineTrouble);
  if (trouble === undefined) return true;
  if (!force) throw new Error(`Docker can't be reached: ${trouble}\nStart it, or give --force to go on without it.`);
  output.warn([`Docker can't be reached, so the containers, images, devices and rules of ${node} stay`]);
  return false;
}

async function clearNode(installation: Installation, timeoutMs: number, output: Output): Promise<void> {
  // What the hardware is doesn't matter any more.
  const warn = (fields: object, message: string): void => output.warn('probe' in fields ? [] : [message]);
  const log: Log = { debug: () => undefined, info: () => undefined, warn, error: warn };
  const config = pathsIn(agentSettingsOf(installation), '--config').find((file) => existsSync(file));
  await asItsAgent(installation, () => clearHost({ dataDir: installation.dataDir, config, log }, timeoutMs));
}

/** The units and the data go last, so that a run which fails half-way can be repeated. */
async function remove(installation: Installation, clear: (() => Promise<void>) | undefined): Promise<void> {
  const { units, folders, dataDir } = installation;
  if (hasSystemd()) for (const { role } of units) await systemctl('stop', unitName(role));
  await clear?.();
  for (const folder of folders) await checkNothingMounted(folder);
  for (const folder of folders) {
    const unlock = await claim(folder);
    await removeFolder(folder).finally(unlock);
  }
  for (const { role } of units) await removeUnit(role);
  await removeIfEmpty(dataDir);
}

export async function removeAll(installations: Installation[], options: RemovalOptions, output: Output): Promise<void> {
  const sockets = installations.flatMap(({ units }) =>
    units.flatMap(({ settings }) => pathsIn(settings, '--swarm-api')),
  );
  const clearable = new Set<Installation>();
  for (const each of installations) if (await check(each, options, output)) clearable.add(each);
  try {
    for (const each of installations)
      await remove(each, clearable.has(each) ? () => clearNode(each, options.timeout, output) : undefined);
    if (process.getuid?.() === 0) await clearRun(sockets);
  } catch (error) {
    throw new Error(`${messageOf(error)}\nBerth is only partly removed. Run "berth uninstall" again to go on.`);
  }
}
