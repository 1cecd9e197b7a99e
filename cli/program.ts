import { Command, CommanderError, Option } from 'commander';
import { InputError, messageOf } from '../shared/util/errors.ts';
import { VERSION } from '../shared/util/version.ts';
import { LOCAL } from './client/logins.ts';
import { Context, type GlobalFlags } from './context.ts';
import { examples, nonEmpty } from './flags.ts';
import { Output, type Streams } from './output/output.ts';
import { withoutTokens } from './output/text.ts';

type AddCommand = (program: Command, context: Context) => void;

/** In the order of `--help`. A command line loads its own file alone, which imports what is costly inside its action. */
const COMMANDS: Record<string, () => Promise<AddCommand>> = {
  up: async () => (await import('./commands/up.ts')).addUp,
  manager: async () => (await import('./commands/manager.ts')).addManager,
  agent: async () => (await import('./commands/agent.ts')).addAgent,
  install: async () => (await import('./commands/install.ts')).addInstall,
  uninstall: async () => (await import('./commands/uninstall.ts')).addUninstall,
  token: async () => (await import('./commands/token.ts')).addToken,
  login: async () => (await import('./commands/login.ts')).addLogin,
  logout: async () => (await import('./commands/login.ts')).addLogout,
  cluster: async () => (await import('./commands/login.ts')).addCluster,
  ui: async () => (await import('./commands/ui.ts')).addUi,
  deploy: async () => (await import('./commands/deploy.ts')).addDeploy,
  plan: async () => (await import('./commands/deploy.ts')).addPlan,
  config: async () => (await import('./commands/config.ts')).addConfig,
  schema: async () => (await import('./commands/config.ts')).addSchema,
  ls: async () => (await import('./commands/status.ts')).addLs,
  ps: async () => (await import('./commands/status.ts')).addPs,
  why: async () => (await import('./commands/status.ts')).addWhy,
  scale: async () => (await import('./commands/service.ts')).addScale,
  restart: async () => (await import('./commands/service.ts')).addRestart,
  history: async () => (await import('./commands/status.ts')).addHistory,
  rollback: async () => (await import('./commands/service.ts')).addRollback,
  rebalance: async () => (await import('./commands/service.ts')).addRebalance,
  rm: async () => (await import('./commands/deploy.ts')).addRm,
  logs: async () => (await import('./commands/logs.ts')).addLogs,
  exec: async () => (await import('./commands/exec.ts')).addExec,
  events: async () => (await import('./commands/events.ts')).addEvents,
  node: async () => (await import('./commands/node.ts')).addNode,
  secret: async () => (await import('./commands/secret.ts')).addSecret,
  volume: async () => (await import('./commands/volume.ts')).addVolume,
  network: async () => (await import('./commands/network.ts')).addNetwork,
  backup: async () => (await import('./commands/backup.ts')).addBackup,
  restore: async () => (await import('./commands/restore.ts')).addRestore,
  doctor: async () => (await import('./commands/doctor.ts')).addDoctor,
  fingerprint: async () => (await import('./commands/doctor.ts')).addFingerprint,
  completion: async () => (await import('./commands/completion.ts')).addCompletion,
};

/** These look at other commands' flags. */
const NEED_ALL = ['install', 'completion'];
/** No saved login has a say in these. */
const ABOUT_THIS_MACHINE = /^(up|manager|agent|install|uninstall|install .*)$/;

/** The arguments that name the command, and perhaps some more. */
function operandsOf(args: string[]): string[] {
  return args.filter((arg, at) => !arg.startsWith('-') && !/^--(data-dir|cluster)$/.test(args[at - 1] ?? ''));
}

function nameOf(command: Command): string {
  return command.parent?.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name();
}

function prepare(context: Context, root: Command, command: Command): void {
  // `berth ps "$STACK"` with the variable unset must not mean every stack.
  const own = command.name() === 'exec' ? command.args.slice(0, 2) : command.args;
  if (own.includes('')) throw new InputError('an argument is empty');
  const flags = root.opts<GlobalFlags>();
  const isAboutThisMachine = ABOUT_THIS_MACHINE.test(nameOf(command));
  if (flags.cluster !== undefined && flags.cluster !== LOCAL) {
    if (isAboutThisMachine) throw new InputError(`${nameOf(command)} acts on this machine, so --cluster doesn't apply`);
    if (root.getOptionValueSource('dataDir') === 'cli')
      throw new InputError('--cluster and --data-dir each name a cluster; give one of them');
  }
  context.configure(flags, isAboutThisMachine);
}

/** With every command, or with those that a command line that starts with `first` needs. */
export async function buildProgram(context: Context, first: string = ''): Promise<Command> {
  const { output } = context;
  const program = new Command('berth')
    .description('Run Compose files on a cluster of Docker hosts')
    .version(VERSION, '-V, --version', 'print the version')
    .addOption(
      new Option('--data-dir <dir>', `where a manager or agent keeps its data (default: ${context.dataDir})`)
        .env('BERTH_DATA_DIR')
        .argParser(nonEmpty),
    )
    .option(
      '--cluster <cluster>',
      `a saved login, or ${LOCAL} for this machine's manager (env: BERTH_CLUSTER)`,
      nonEmpty,
    )
    .option('--json', 'print JSON; streams have one value a line')
    .exitOverride()
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({
      writeOut: (text) => output.draw(text),
      writeErr: (text) => output.complain(text.trimEnd()),
    })
    .showHelpAfterError('Add --help to see how it is used.')
    .addHelpText('after', examples('berth install up', 'berth deploy -f compose.yaml demo', 'berth ps demo'))
    .hook('preAction', (root, command) => prepare(context, root, command));
  const isAlone = Object.hasOwn(COMMANDS, first) && !NEED_ALL.includes(first);
  const needed = Object.entries(COMMANDS).filter(([name]) => !isAlone || name === first);
  for (const add of await Promise.all(needed.map(([, load]) => load()))) add(program, context);
  return program;
}

/**
 * The commands that wait have an answer with a place for an error, so a script gets one however early they fail.
 * The others print nothing: a script would take an object for their list or their token.
 */
function answerFailure(program: Command, operands: string[], output: Output, error: unknown): void {
  const command = operands.reduce((at, word) => at.commands.find((sub) => sub.name() === word) ?? at, program);
  const waits = command.options.some(({ long }) => long === '--detach') && !command.opts().plan;
  if (!waits || !program.opts<GlobalFlags>().json || output.hasPrinted) return;
  const message = withoutTokens(messageOf(error).replace(/^error: /, ''));
  output.json = true;
  output.result(
    { outcome: 'error', progress: null, error: message, warnings: [...output.warned], services: [] },
    () => [],
  );
}

/** Runs one command line and gives its exit code: 0 done, 1 failed, 2 bad usage or input. */
export async function run(args: string[], streams: Streams): Promise<number> {
  const output = new Output(streams);
  const context = new Context(output);
  const operands = operandsOf(args);
  // `berth --help ls` lists every command.
  const asksRoot = args.slice(0, args.indexOf(operands[0] ?? '')).some((arg) => arg === '--help' || arg === '-h');
  const program = await buildProgram(context, asksRoot ? '' : operands[0]);
  let exitCode = 0;
  try {
    const apart = operands[0] === 'exec' ? (await import('./commands/exec.ts')).withCommandSetApart(args) : args;
    await program.parseAsync(apart, { from: 'user' });
    exitCode = context.exitCode;
  } catch (error) {
    if (error instanceof CommanderError) {
      exitCode = error.exitCode === 0 ? 0 : 2;
    } else {
      output.complain(`error: ${messageOf(error)}`);
      exitCode = error instanceof InputError ? 2 : 1;
    }
    if (exitCode !== 0) answerFailure(program, operands, output, error);
  }
  await context.close();
  const written = await output.flush();
  return exitCode || (written ? 0 : 1);
}
