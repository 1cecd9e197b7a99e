// Gives many commands to one run of `nft`, `ip` or `bridge`.
import { run } from '../../../util/programs.ts';

/** Runs the commands as one transaction: either all of them take effect, or none does. */
export async function nft(commands: string[], ...flags: string[]): Promise<void> {
  if (commands.length > 0) await run('nft', [...flags, '-f', '-'], commands);
}

export async function batch(program: 'ip' | 'bridge', commands: string[]): Promise<void> {
  if (commands.length > 0) await run(program, ['-force', '-batch', '-'], commands);
}
