import { condaProgram } from './conda.ts';
import { type Command, run } from './process.ts';

/** Version 1 reads files by other rules. A distribution's build may call itself "dev". */
async function isCurrent(command: Command): Promise<boolean> {
  const result = await run([...command, 'version', '--short']).catch(() => undefined);
  return result?.code === 0 && !/^v?1\./.test(result.stdout);
}

/** The real Docker Compose, to hold Berth against: the machine's own, or else conda-forge's. */
export async function dockerCompose(): Promise<Command> {
  const known: Command[] = [['docker', 'compose'], ['docker-compose']];
  for (const command of known) if (await isCurrent(command)) return command;
  return [await condaProgram('docker-compose')];
}
