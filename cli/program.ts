import { Command, CommanderError, Option } from 'commander';
import { InputError, messageOf } from '../shared/errors.ts';
import { VERSION } from '../shared/version.ts';
import { addAgent } from './commands/agent.ts';
import { addBackup } from './commands/backup.ts';
import { addCompletion } from './commands/completion.ts';
import { addConfig } from './commands/config.ts';
import { addDeploy } from './commands/deploy.ts';
import { addDoctor } from './commands/doctor.ts';
import { addEvents } from './commands/events.ts';
import { addExec, withCommandSetApart } from './commands/exec.ts';
import { addFingerprint } from './commands/fingerprint.ts';
import { addHistory } from './commands/history.ts';
import { addInstall } from './commands/install.ts';
import { addLogin } from './commands/login.ts';
import { addLogs } from './commands/logs.ts';
import { addLs } from './commands/ls.ts';
import { addManager } from './commands/manager.ts';
import { addNetwork } from './commands/network.ts';
import { addNode } from './commands/node.ts';
import { addPlan } from './commands/plan.ts';
import { addPs } from './commands/ps.ts';
import { addRebalance } from './commands/rebalance.ts';
import { addRestart } from './commands/restart.ts';
import { addRestore } from './commands/restore.ts';
import { addRm } from './commands/rm.ts';
import { addRollback } from './commands/rollback.ts';
import { addScale } from './commands/scale.ts';
import { addSecret } from './commands/secret.ts';
import { addToken } from './commands/token.ts';
import { addUi } from './commands/ui.ts';
import { addUninstall } from './commands/uninstall.ts';
import { addUp } from './commands/up.ts';
import { addVolume } from './commands/volume.ts';
import { addWhy } from './commands/why.ts';
import { Context, type GlobalFlags } from './context.ts';
import { examples, nonEmpty } from './flags.ts';
import { Output, type Streams } from './output/output.ts';

/** In the order of `--help`. Each file imports what is costly only inside its action. */
const COMMANDS = [
  addUp,
  addManager,
  addAgent,
  addInstall,
  addUninstall,
  addToken,
  addLogin,
  addUi,
  addDeploy,
  addPlan,
  addConfig,
  addLs,
  addPs,
  addWhy,
  addScale,
  addRestart,
  addHistory,
  addRollback,
  addRebalance,
  addRm,
  addLogs,
  addExec,
  addEvents,
  addNode,
  addSecret,
  addVolume,
  addNetwork,
  addBackup,
  addRestore,
  addDoctor,
  addFingerprint,
  addCompletion,
];

export function buildProgram(context: Context): Command {
  const { output } = context;
  const program = new Command('berth')
    .description('Run Compose files on a cluster of Docker hosts')
    .version(VERSION, '-V, --version', 'print the version')
    .addOption(
      new Option('--data-dir <dir>', `where a manager or agent keeps its data (default: ${context.dataDir})`)
        .env('BERTH_DATA_DIR')
        .argParser(nonEmpty),
    )
    .option('--json', 'print JSON; streams have one value a line')
    .exitOverride()
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({
      writeOut: (text) => output.draw(text),
      writeErr: (text) => output.complain(text.trimEnd()),
    })
    .showHelpAfterError('Add --help to see how it is used.')
    .addHelpText('after', examples('berth up', 'berth deploy -f compose.yaml demo', 'berth ps demo'))
    .hook('preAction', (root, command) => {
      // `berth ps "$STACK"` with the variable unset must not mean every stack.
      const own = command.name() === 'exec' ? command.args.slice(0, 2) : command.args;
      if (own.includes('')) throw new InputError('an argument is empty');
      context.configure(root.opts<GlobalFlags>());
    });
  for (const add of COMMANDS) add(program, context);
  return program;
}

/** Runs one command line and gives its exit code: 0 done, 1 failed, 2 bad usage or input. */
export async function run(args: string[], streams: Streams): Promise<number> {
  const output = new Output(streams);
  const context = new Context(output);
  let exitCode = 0;
  try {
    await buildProgram(context).parseAsync(withCommandSetApart(args), { from: 'user' });
    exitCode = context.exitCode;
  } catch (error) {
    if (error instanceof CommanderError) {
      exitCode = error.exitCode === 0 ? 0 : 2;
    } else {
      output.complain(`error: ${messageOf(error)}`);
      exitCode = error instanceof InputError ? 2 : 1;
    }
  }
  context.cluster.close();
  const written = await output.flush();
  return exitCode || (written ? 0 : 1);
}
