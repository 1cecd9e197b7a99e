// Builds the `berth` command line, runs it, and turns errors into messages and exit codes.
import { Command, CommanderError, Option } from 'commander';
import { InputError, messageOf } from '../shared/util/errors.ts';
import { VERSION } from '../shared/util/version.ts';
import { LOCAL } from './client/logins.ts';
import { Context, type GlobalFlags } from './context.ts';
import { refuseDockerWords } from './docker-words.ts';
import { examples, nonEmpty, summaryOf } from './flags.ts';
import { Output, type Streams } from './output/output.ts';
import { withoutTokens } from './output/text.ts';

type AddCommand = (program: Command, context: Context) => void;

/**
 * The commands, under their headings in `--help`. A command line loads only its own command's file, and that file
 * imports anything slow to load inside the action.
 */
const COMMANDS: Record<string, Record<string, () => Promise<AddCommand>>> = {
  'Deploy and change stacks:': {
    deploy: async () => (await import('./commands/deploy.ts')).addDeploy,
    plan: async () => (await import('./commands/deploy.ts')).addPlan,
    scale: async () => (await import('./commands/service.ts')).addScale,
    stop: async () => (await import('./commands/service.ts')).addStop,
    start: async () => (await import('./commands/service.ts')).addStart,
    restart: async () => (await import('./commands/service.ts')).addRestart,
    update: async () => (await import('./commands/update.ts')).addUpdate,
    rollback: async () => (await import('./commands/service.ts')).addRollback,
    rebalance: async () => (await import('./commands/service.ts')).addRebalance,
    rm: async () => (await import('./commands/deploy.ts')).addRm,
  },
  'See what is running:': {
    ls: async () => (await import('./commands/status.ts')).addLs,
    ps: async () => (await import('./commands/status.ts')).addPs,
    logs: async () => (await import('./commands/logs.ts')).addLogs,
    stats: async () => (await import('./commands/stats.ts')).addStats,
    inspect: async () => (await import('./commands/inspect.ts')).addInspect,
    export: async () => (await import('./commands/inspect.ts')).addExport,
    outdated: async () => (await import('./commands/update.ts')).addOutdated,
    events: async () => (await import('./commands/events.ts')).addEvents,
    history: async () => (await import('./commands/status.ts')).addHistory,
    ui: async () => (await import('./commands/ui.ts')).addUi,
  },
  'Work in containers:': {
    exec: async () => (await import('./commands/exec.ts')).addExec,
    run: async () => (await import('./commands/exec.ts')).addRun,
    cp: async () => (await import('./commands/cp.ts')).addCp,
  },
  'Find out what is wrong:': {
    why: async () => (await import('./commands/status.ts')).addWhy,
    doctor: async () => (await import('./commands/doctor.ts')).addDoctor,
    notify: async () => (await import('./commands/notify.ts')).addNotify,
    config: async () => (await import('./commands/config.ts')).addConfig,
    fingerprint: async () => (await import('./commands/doctor.ts')).addFingerprint,
  },
  'Manage data and networks:': {
    volume: async () => (await import('./commands/volume.ts')).addVolume,
    snapshot: async () => (await import('./commands/snapshot.ts')).addSnapshot,
    failover: async () => (await import('./commands/failover.ts')).addFailover,
    secret: async () => (await import('./commands/secret.ts')).addSecret,
    address: async () => (await import('./commands/address.ts')).addAddress,
    network: async () => (await import('./commands/network.ts')).addNetwork,
    backup: async () => (await import('./commands/backup.ts')).addBackup,
    restore: async () => (await import('./commands/restore.ts')).addRestore,
  },
  'Set up machines:': {
    install: async () => (await import('./commands/install.ts')).addInstall,
    upgrade: async () => (await import('./commands/upgrade.ts')).addUpgrade,
    uninstall: async () => (await import('./commands/uninstall.ts')).addUninstall,
    node: async () => (await import('./commands/node.ts')).addNode,
    up: async () => (await import('./commands/up.ts')).addUp,
    manager: async () => (await import('./commands/manager.ts')).addManager,
    agent: async () => (await import('./commands/agent.ts')).addAgent,
  },
  'Manage access:': {
    token: async () => (await import('./commands/token.ts')).addToken,
    login: async () => (await import('./commands/login.ts')).addLogin,
    logout: async () => (await import('./commands/login.ts')).addLogout,
    cluster: async () => (await import('./commands/login.ts')).addCluster,
  },
  'Set up your tools:': {
    schema: async () => (await import('./commands/config.ts')).addSchema,
    completion: async () => (await import('./commands/completion.ts')).addCompletion,
  },
};

/** The commands that read other commands' flags, and so need all of them loaded. */
const NEED_ALL = ['install', 'completion'];
/** The commands whose later arguments are another program's. */
const PASSES_COMMAND = ['exec', 'run'];
/** The commands that act on this machine, and so ignore saved logins. */
const ABOUT_THIS_MACHINE = /^(up|manager|agent|install|uninstall|install .*)$/;

/** The arguments that aren't flags. The first of them name the command; later ones may be values of its flags. */
function operandsOf(args: string[]): string[] {
  return args.filter((arg, at) => !arg.startsWith('-') && !/^--(data-dir|cluster)$/.test(args[at - 1] ?? ''));
}

function nameOf(command: Command): string {
  return command.parent?.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name();
}

/** Checks the global flags and applies them to the context, before any command's action. */
function prepare(context: Context, root: Command, command: Command): void {
  // `berth ps "$STACK"` with the variable unset must not mean every stack.
  const own = PASSES_COMMAND.includes(command.name()) ? command.args.slice(0, 2) : command.args;
  if (own.includes(''))
    throw new InputError('an argument is empty; if it comes from a shell variable, check that the variable is set');
  const flags = root.opts<GlobalFlags>();
  const isAboutThisMachine = ABOUT_THIS_MACHINE.test(nameOf(command));
  if (flags.cluster !== undefined && flags.cluster !== LOCAL) {
    if (isAboutThisMachine) throw new InputError(`${nameOf(command)} acts on this machine, so --cluster doesn't apply`);
    if (root.getOptionValueSource('dataDir') === 'cli')
      throw new InputError('--cluster and --data-dir each name a cluster; give one of them');
  }
  context.configure(flags, isAboutThisMachine);
}

/** Builds the program with only the command named `first`, or with every command if there is none of that name. */
export async function buildProgram(context: Context, first: string = ''): Promise<Command> {
  const { output } = context;
  const program = new Command('berth')
    .description('Berth runs Docker Compose files on a cluster of machines.')
    .version(VERSION, '-V, --version', 'print the version')
    .addOption(
      new Option(
        '--data-dir <dir>',
        `where this machine's manager or agent keeps its data (default: ${context.dataDir})`,
      )
        .env('BERTH_DATA_DIR')
        .argParser(nonEmpty),
    )
    .option(
      '--cluster <cluster>',
      `the cluster to use: a saved login, or "${LOCAL}" for this machine's manager (env: BERTH_CLUSTER)`,
      nonEmpty,
    )
    .option('--json', 'print JSON (for logs and events, one value per line)')
    .exitOverride()
    .helpOption('-h, --help', 'show help')
    .configureHelp({
      showGlobalOptions: true,
      subcommandTerm: (command) => command.name(),
      subcommandDescription: summaryOf,
    })
    .configureOutput({
      writeOut: (text) => output.writeRaw(text),
      writeErr: (text) => output.printStderr(text.trimEnd()),
    })
    .showHelpAfterError('Add --help to see how it is used.')
    .addHelpText(
      'after',
      examples(
        'sudo berth install up               # start a cluster on this machine',
        'berth deploy -f compose.yaml demo   # run a Compose file as the stack "demo"',
        'berth ps demo                       # see where its containers run',
        'berth deploy --help                 # see the flags and examples of a command',
      ),
    )
    .hook('preAction', (root, command) => prepare(context, root, command));
  const all = Object.entries(COMMANDS).flatMap(([heading, commands]) =>
    Object.entries(commands).map(([name, load]) => ({ heading, name, load })),
  );
  const named = all.filter(({ name }) => name === first && !NEED_ALL.includes(name));
  const loaded = await Promise.all(
    (named.length > 0 ? named : all).map(async ({ heading, load }) => ({ heading, add: await load() })),
  );
  for (const { heading, add } of loaded) add(program.commandsGroup(heading), context);
  for (const group of [program, ...program.commands.filter(({ commands }) => commands.length > 0)])
    group.helpCommand('help [command]', 'Show help for a command');
  return program;
}

/**
 * With `--json`, prints a failure as JSON for the commands that wait for a rollout. Their result has an `error` field,
 * so a script gets a result however early they fail. Other commands print nothing on stdout, because a script would
 * mistake the object for their list or token.
 */
function printJsonFailure(program: Command, operands: string[], output: Output, error: unknown): void {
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

/** Runs one command line and returns its exit code: 0 for success, 1 for failure, 2 for bad usage or input. */
export async function run(args: string[], streams: Streams): Promise<number> {
  const output = new Output(streams);
  const context = new Context(output);
  const operands = operandsOf(args);
  // `berth --help ls` lists every command.
  const asksRoot = args.slice(0, args.indexOf(operands[0] ?? '')).some((arg) => arg === '--help' || arg === '-h');
  const program = await buildProgram(context, asksRoot ? '' : operands[0]);
  let exitCode = 0;
  try {
    const apart = PASSES_COMMAND.includes(operands[0] ?? '')
      ? (await import('./commands/exec.ts')).withCommandSeparator(args)
      : args;
    refuseDockerWords(operands, apart);
    await program.parseAsync(apart, { from: 'user' });
    exitCode = context.exitCode;
  } catch (error) {
    if (error instanceof CommanderError) {
      exitCode = error.exitCode === 0 ? 0 : 2;
    } else {
      output.printStderr(`error: ${messageOf(error)}`);
      exitCode = error instanceof InputError ? 2 : 1;
    }
    if (exitCode !== 0) printJsonFailure(program, operands, output, error);
  }
  await context.close();
  const written = await output.flush();
  return exitCode || (written ? 0 : 1);
}
