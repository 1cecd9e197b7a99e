import { join } from 'node:path';
import { ROOT } from './checkout.ts';
import { isOnPath } from './packages.ts';
import { type Command, output, run } from './process.ts';

const PREFIX = join(ROOT, 'node_modules/.cache/docker-compose');
const FETCHED: Command = [join(PREFIX, 'bin/docker-compose')];
const INSTALL_TIMEOUT_MS = 300_000;

/** Version 1 reads files by other rules. A distribution's build may call itself "dev". */
async function isCurrent(command: Command): Promise<boolean> {
  const result = await run([...command, 'version', '--short']).catch(() => undefined);
  return result?.code === 0 && !/^v?1\./.test(result.stdout);
}

/** The real Docker Compose, to hold Berth against: the machine's own, or else conda-forge's. */
export async function dockerCompose(): Promise<Command> {
  const known: Command[] = [['docker', 'compose'], ['docker-compose'], FETCHED];
  for (const command of known) if (await isCurrent(command)) return command;
  if (!isOnPath('micromamba')) {
    throw new Error('this needs Docker Compose 2 or later: install "docker compose", or micromamba to fetch it with');
  }
  const create: Command = ['micromamba', 'create', '-y', '-p', PREFIX, '-c', 'conda-forge', 'docker-compose'];
  await output(create, { timeoutMs: INSTALL_TIMEOUT_MS });
  return FETCHED;
}
