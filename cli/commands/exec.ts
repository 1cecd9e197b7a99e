// `berth exec` and `berth run`, which connect this terminal to a process in a container on any node.
import { type Command, Option } from 'commander';
import type { ExecRequest, RunRequest } from '../../shared/protocol/exec.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import type { ForceFlag } from '../deploy/confirm.ts';
import { forceOption, withConfirmation } from '../deploy/confirm.ts';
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

interface RunFlags extends ExecFlags, ForceFlag {
  entrypoint?: string;
}

/** The flags, including global ones, that take the next argument as their value. */
const TAKES_VALUE = /^(-[itT]*[uwe]|--(user|workdir|env|slot|index|node|entrypoint|data-dir|cluster))$/;

/** Spellings of `docker compose exec` that commander can't parse, and their equivalents. */
const SPELLINGS = new Map([
  ['--no-TTY', '--no-tty'],
  ['--interactive=true', '--interactive'],
  ['--interactive=false', '--no-interactive'],
  ['-i=false', '--no-interactive'],
]);

/** Inserts `--` before the command of `exec` or `run`, so that the command's `--json` or `-t` isn't parsed as Berth's. */
export function withCommandSeparator(typed: string[]): string[] {
  const args = [...typed];
  let operands = 0;
  for (let at = 0; at < args.length && args[at] !== '--'; at++) {
    const arg = args[at] ?? '';
    args[at] = SPELLINGS.get(arg) ?? arg;
    if (TAKES_VALUE.test(arg)) at++;
    if (arg.startsWith('-')) continue;
    if (operands === 0 && arg !== 'exec' && arg !== 'run') break;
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

/** Adds the flags that `exec` and `run` share. */
function withSessionOptions(command: Command): Command {
  return command
    .option('-i, --interactive', 'pass stdin to the command (the default)')
    .option('--no-interactive', "don't read stdin")
    .option('-t, --tty', 'give the command a terminal (default: only if nothing is redirected)')
    .option('-T, --no-tty', "don't give the command a terminal")
    .option('-u, --user <user>', 'run as USER or USER:GROUP', nonEmpty)
    .option('-w, --workdir <dir>', 'run in this directory', nonEmpty)
    .addOption(repeatable('-e, --env <key=value>', 'set a variable; KEY alone passes on its value from your shell'))
    .option('--slot <slot>', 'use the replica in this slot (default: the lowest that is up)', nonEmpty)
    .addOption(new Option('--index <slot>').argParser(nonEmpty).conflicts('slot').hideHelp())
    .option('--node <node>', 'use a task on this node', nonEmpty);
}

async function readFlags(
  context: Context,
  name: string,
  flags: ExecFlags,
): Promise<Omit<ExecRequest, 'type' | 'command'>> {
  const { interactive: stdin = true, user, workdir: workingDir, env = [], slot = flags.index, node } = flags;
  const { output } = context;
  if (output.json) throw new InputError("this prints the command's own output, so it has no --json");
  if (workingDir?.startsWith('/') === false) throw new InputError('--workdir must be an absolute path');
  const [environment, tty] = [environmentOf(env), wantsTerminal(flags, [process.stdin, output.stdout, output.stderr])];
  return { of: await context.names.service(name), slot, node, stdin, tty, user, workingDir, environment };
}

async function connect(context: Context, request: ExecRequest | RunRequest): Promise<number> {
  const { openStdin, runSession } = await import('../client/exec-session.ts');
  const leader = await context.cluster.leader();
  context.nameCluster(leader);
  return runSession(leader, request, { stdin: openStdin(), output: context.output });
}

export function addExec(program: Command, context: Context): void {
  withSessionOptions(program.command('exec'))
    .description("Run a command in a service's container, on any node")
    .argument('<service|task>', "a service, a task's id, or SERVICE.SLOT")
    .argument('<command...>', 'the command to run; flags after its first word are passed to it')
    .addHelpText('after', examples('berth exec demo_web sh', 'berth exec demo_db.2 psql < dump.sql'))
    .action(async (name: string, command: string[], flags: ExecFlags) => {
      context.exitCode = await connect(context, { type: 'start', command, ...(await readFlags(context, name, flags)) });
    });
}

export function addRun(program: Command, context: Context): void {
  withSessionOptions(program.command('run'))
    .description(
      "Run a command in a new container of a service\n\nThe container has the service's image, settings, data and networks, and publishes no port. It is removed when the command ends, or if this program does.",
    )
    .argument('<service>', "the service's name, STACK_SERVICE")
    .argument(
      '[command...]',
      "the command to run (default: the service's own); flags after its first word are passed to it",
    )
    .option('--entrypoint <program>', "run this in place of the image's entrypoint; an empty value runs none")
    .addOption(forceOption())
    .addOption(new Option('--rm', 'the container is always removed').hideHelp())
    .addOption(new Option('--no-deps', 'no other service is ever started').hideHelp())
    .addHelpText(
      'after',
      examples(
        'berth run demo_web sh',
        'berth run demo_web ./manage.py migrate',
        'berth run -T demo_db pg_dump -h db > dump.sql',
      ),
    )
    .action(async (name: string, words: string[], flags: RunFlags) => {
      const entrypoint = flags.entrypoint?.split(/\s+/).filter(Boolean);
      const request = {
        ...(await readFlags(context, name, flags)),
        entrypoint,
        command: words.length > 0 ? words : undefined,
      };
      context.exitCode = await withConfirmation(context, flags, (force) =>
        connect(context, { type: 'run', ...request, force }),
      );
    });
}
