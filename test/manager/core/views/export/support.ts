import { mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, vi } from 'vitest';
import { berth, isolate, scratch } from '../../../../cli/support.ts';
import { runManager } from '../../../running.ts';

/** Writes files to a folder, and returns the path of its Compose file. A string alone is that file. */
export function project(files, folder = realpathSync(scratch())) {
  for (const [name, content] of Object.entries(typeof files === 'string' ? { 'compose.yaml': files } : files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return join(folder, 'compose.yaml');
}

/** A manager that the CLI talks to as an admin. */
export async function cluster() {
  const dataDir = isolate();
  vi.stubEnv('DOCKER_CONFIG', dataDir);
  const manager = await runManager({ lookUpImages: false });
  vi.stubEnv('BERTH_TOKEN', manager.localToken);
  return manager;
}

/** Runs a command that has to succeed, and returns what it printed. */
export async function ok(...args) {
  const { code, stdout, stderr } = await berth(...args);
  expect(code, stderr).toBe(0);
  return stdout;
}

export async function deploy(file, ...more) {
  return JSON.parse(await ok('deploy', '-f', file, '--detach', '--json', ...more));
}

export const changesOf = ({ services }) => services.filter(({ action }) => action !== 'unchanged');

/** Exports the stack `demo`, and requires that a deploy of that file from another folder changes nothing. */
export async function roundTrip(folder = undefined) {
  const [yaml, history] = [await ok('export', 'demo'), await ok('history', 'demo', '--json')];
  const result = await deploy(project(yaml, folder));
  expect(changesOf(result), yaml).toEqual([]);
  expect(result.warnings.filter((warning) => warning.includes('compose.yaml'))).toEqual([]);
  expect([await ok('export', 'demo'), await ok('history', 'demo', '--json')]).toEqual([yaml, history]);
  return yaml;
}
