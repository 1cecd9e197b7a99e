import { type Command, Option } from 'commander';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty, repeatable } from '../flags.ts';

interface ExecFlags {
  interactive?: boolean;
  tty?: boolean;
  user?: string;
  workdir?: string;
  env?: string[];
  slot?: string;
  index?: string;
  node?: string;
}

/** The flags, including global ones, that take the next argument as their value. */
const TAKES_VALUE = /^(-[itT]*[uwe]|--(user|workdir|env|slot|index|node|data-dir|cluster))$/;

/** Spellings of `docker compose exec` that commander can't parse, and their equivalents. */
const SPELLINGS = new Map([
  ['--no-TTY', '--no-tty'],
  ['--interactive=true', '--interactive'],
  ['--interactive=false', '--no-interactive'],
  ['-i=false', '--no-interactive'],
]);

/** Inserts `--` before the command of `berth exec`, so that the command's `--json` or `-t` isn't parsed as Berth's. */
export function withCommandSeparator(typed: string[]): string[] {
  const args = [...typed];
  let operands = 0;
  for (let at = 0; at < args.length && args[at] !== '--'; at++) {
    const arg = args[at] ?? '';
    args[at] = SPELLINGS.get(arg) ?? arg;
    if (TAKES_VALUE.test(arg)) at++;
    if (arg.startsWith('-')) continue;
    if (operands === 0 && arg !== 'exec') break;
    if (++operands === 3) return [...args.slice(0, at), '--', ...args.slice(at)];
  }
  return args;
}

/** Reads the `--env` flags. A bare name passes on this process's value, which keeps a secret off the command line. */
function environmentOf(pairs: string[]): string[] {
  return pairs.flatMap((pair) => {
    if (pair.startsWith('=')) throw new InputError('--env has no name; write KEY=VALUE or KEY');
    if (pair.includes('=')) return [pair];
    return Object.hasOwn(process.env, pair) ? [`${pair}=${process.env[pair]}`] : [];
  });
}

/**
 * A terminal alters the bytes that pass through it, so a command with redirected input or output gets none. That holds
 * even with `-it`, which people type by habit. Only `-t` without `-i` forces a terminal.
 */
function wantsTerminal({ tty, interactive }: ExecFlags, streams: { isTTY?: boolean }[]): boolean {
  if (tty === false) return false;
  return (tty && !interactive) || streams.every(({ isTTY }) => isTTY);
}

export function addExec(program: Command, context: Context): void {
  program
    .command('exec')
    .description("Run a command in a service's container, on any node")
    .argument('<service|task>', "a service, a task's id, or SERVICE.SLOT")
    .argument('<command...>', 'the command to run; flags after its first word are passed to it')
    .option('-i, --interactive', 'pass stdin to the command (the default)')
    .option('--no-interactive', "don't read stdin")
    .option('-t, --tty', 'give the command a terminal (default: only if nothing is redirected)')
    .option('-T, --no-tty', "don't give the command a terminal")
    .option('-u, --user <user>', 'run as USER or USER:GROUP', nonEmpty)
    .option('-w, --workdir <dir>', 'run in this directory', nonEmpty)
    .addOption(repeatable('-e, --env <key=value>', 'set a variable; KEY alone passes on its value from your shell'))
    .option('--slot <slot>', 'use the replica in this slot (default: the lowest that is up)', nonEmpty)
    .addOption(new Option('--index <slot>').argParser(nonEmpty).conflicts('slot').hideHelp())
    .option('--node <node>', 'use a task on this node', nonEmpty)
    .addHelpText('after', examples('berth exec demo_web sh', 'berth exec demo_db.2 psql < dump.sql'))
    .action(async (of: string, command: string[], flags: ExecFlags) => {
      const { interactive: stdin = true, user, workdir: workingDir, env = [], slot = flags.index, node } = flags;
      const { output } = context;
      if (output.json) throw new InputError("exec prints the command's own output, so it has no --json");
      if (workingDir?.startsWith('/') === false) throw new InputError('--workdir must be an absolute path');
      const environment = environmentOf(env);
      const tty = wantsTerminal(flags, [process.stdin, output.stdout, output.stderr]);
      const { openStdin, runExec } = await import('../client/exec-session.ts');
      const leader = await context.cluster.leader();
      context.nameCluster(leader);
      context.exitCode = await runExec(
        leader,
        { type: 'start', of, slot, node, command, stdin, tty, user, workingDir, environment },
        { stdin: openStdin(), output },
      );
    });
}
