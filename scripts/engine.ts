import { existsSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type Docker from 'dockerode';
import { hasSystemd } from '../cli/install/systemd.ts';
import { detach, started, tied } from './daemon.ts';
import { install } from './packages.ts';
import { output, terminate, waitFor } from './process.ts';

export const DEFAULT_SOCKET = '/var/run/docker.sock';
const PING_TIMEOUT_MS = 5000;

/** Only this tells that there is an engine: a `docker` on the PATH may be the client alone. */
export function answers(engine: Docker): Promise<boolean> {
  const ping = engine.ping as (options: { abortSignal: AbortSignal }) => Promise<unknown>;
  return ping.call(engine, { abortSignal: AbortSignal.timeout(PING_TIMEOUT_MS) }).then(
    () => true,
    () => false,
  );
}

/**
 * Gets an engine going on the default socket, installing one if need be. Needs root. Where no service manager will
 * run it, it runs from `dir`, and `atExit` is given the way to stop it.
 */
export async function provideEngine(
  engine: Docker,
  dir: string,
  atExit: (step: () => Promise<void>) => void,
): Promise<void> {
  await install(['dockerd']);
  if (hasSystemd()) {
    console.error('Starting the docker service, which will stay on');
    await output(['systemctl', 'start', 'docker']);
  }
  if (hasSystemd() || (await isStarting())) {
    await waitFor('the Docker engine', () => answers(engine));
    return;
  }
  console.error('Running a Docker engine for as long as this command lasts');
  await mkdir(dir, { recursive: true });
  // Its own data keeps it from waking the containers of an engine that was stopped on purpose.
  const config = join(dir, 'dockerd.json');
  await writeFile(config, JSON.stringify({ 'data-root': join(dir, 'data') }));
  const log = join(dir, 'dockerd.log');
  const dockerd = detach(tied(['dockerd', '--config-file', config]), log);
  atExit(() => terminate(dockerd, 'SIGTERM'));
  await started(dockerd, log, () => answers(engine));
}

/** An init script, run by the install, returns before its engine answers. */
async function isStarting(): Promise<boolean> {
  const pid = await readFile('/var/run/docker.pid', 'utf8').catch(() => undefined);
  return pid !== undefined && existsSync(`/proc/${Number(pid)}`);
}
