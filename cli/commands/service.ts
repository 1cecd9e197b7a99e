// The commands that change services that are already deployed: `scale`, `stop`, `start`, `restart`, `rollback`
// and `rebalance`.
import type { Command } from 'commander';
import type { PlanRequest, RebalanceRequest, RollbackRequest, ScaleRequest } from '../../shared/api/schemas.ts';
import { InputError } from '../../shared/util/errors.ts';
import { bareName } from '../client/project.ts';
import type { Context, Session } from '../context.ts';
import { type ForceFlag, forceOption, withConfirmation } from '../deploy/confirm.ts';
import { followApplied, printOutcome, servicesOf, unlessAllStopped } from '../deploy/rollout.ts';
import {
  detachOption,
  examples,
  planOption,
  revisionNumber,
  splitPair,
  timeoutOption,
  type WaitFlags,
} from '../flags.ts';
import { moveLines } from '../output/placement.ts';
import { shortList } from '../output/text.ts';

export type ChangeFlags = WaitFlags & ForceFlag & { plan?: boolean };

/** Adds the flags that every command here has. */
export function withChangeOptions(command: Command): Command {
  return command.addOption(planOption()).addOption(detachOption()).addOption(timeoutOption());
}

/** `subject` starts the summary line, such as "Stopping demo". */
export async function printPlan({ api, output }: Session, request: PlanRequest, subject: string): Promise<void> {
  const plan = await api.call('POST /v1/plan/change', { body: request });
  const target = plan.revision === undefined ? '' : ` to revision ${plan.revision}`;
  output.warn(plan.warnings);
  output.result(plan, () => moveLines(plan, subject + target, 'No task would start or stop.'));
}

async function readScaleRequest({ names }: Context, args: string[]): Promise<ScaleRequest> {
  const replicas = new Map<string, number>();
  for (const arg of args) {
    const [typed, count] = splitPair(arg, 'SERVICE=N, such as demo_web=3');
    if (!/^\d+$/.test(count)) throw new InputError(`${typed}: "${count}" is not a number of replicas`);
    const service = await names.service(typed);
    if (replicas.has(service)) throw new InputError(`${service} is given twice`);
    replicas.set(service, Number(count));
  }
  return { replicas: Object.fromEntries(replicas) };
}

export function addScale(program: Command, context: Context): void {
  withChangeOptions(program.command('scale'))
    .description('Change how many replicas a service has\n\nIt waits until they are running.')
    .argument('<service=replicas...>', 'a service (STACK_SERVICE) and its new number of replicas')
    .addOption(forceOption())
    .addHelpText('after', examples('berth scale demo_web=6', 'berth scale demo_web=2 demo_worker=0 --detach'))
    .action(async (args: string[], flags: ChangeFlags) => {
      const request = await readScaleRequest(context, args);
      const names = Object.keys(request.replicas).join(', ');
      if (flags.plan) return printPlan(context, { action: 'scale', ...request }, `Scaling ${names}`);
      const applied = await withConfirmation(context, flags, (force) =>
        context.api.call('POST /v1/scale', { query: { force }, body: request }),
      );
      const result = await followApplied(context, `scaling ${names}`, applied, servicesOf(applied), flags);
      const done = Object.entries(request.replicas).map(([name, count]) => `Scaled ${name} to ${count}.`);
      printOutcome(context.output, result, done);
    });
}

const WORDS = {
  stop: { doing: 'Stopping', done: 'Stopped' },
  start: { doing: 'Starting', done: 'Started' },
  restart: { doing: 'Restarting', done: 'Restarted' },
};

/** Adds a command that takes any number of stacks and services, and nothing else. */
function addForNames(program: Command, context: Context, action: keyof typeof WORDS): Command {
  const { api, output } = context;
  const { doing, done } = WORDS[action];
  return withChangeOptions(program.command(action))
    .argument('[stack|service...]', "stacks or services (default: this folder's stack)")
    .action(async (typed: string[], flags: ChangeFlags) => {
      const body = { names: await context.names.targets(typed) };
      const names = shortList(body.names.map(bareName));
      if (flags.plan) return printPlan(context, { action, ...body }, `${doing} ${names}`);
      const applied = await withConfirmation(context, flags, (force) =>
        action === 'start'
          ? api.call('POST /v1/start', { query: { force }, body })
          : api.call(`POST /v1/${action}`, { body }),
      );
      const options = { ...flags, doing };
      const result = await followApplied(
        context,
        `${doing.toLowerCase()} ${names}`,
        applied,
        servicesOf(applied),
        options,
      );
      const asTyped = body.names.map((name, at) => typed[at] ?? bareName(name));
      if (action !== 'stop')
        return printOutcome(output, result, unlessAllStopped(result, asTyped, [`${done} ${names}.`]));
      printOutcome(output, result, [`Stopped ${names}. \`berth start ${asTyped.join(' ')}\` undoes that.`]);
    });
}

export function addStop(program: Command, context: Context): void {
  addForNames(program, context, 'stop')
    .description(
      'Stop stacks or services until they are started again\n\nThey keep their replica counts, data and logs, and stay stopped through deploys and reboots.',
    )
    .addHelpText('after', examples('berth stop demo', 'berth stop demo_web demo_worker'));
}

export function addStart(program: Command, context: Context): void {
  addForNames(program, context, 'start')
    .description('Start stacks or services that were stopped\n\nIt waits until they are running, in new containers.')
    .addOption(forceOption())
    .addHelpText('after', examples('berth start demo', 'berth start demo_web'));
}

export function addRestart(program: Command, context: Context): void {
  addForNames(program, context, 'restart')
    .description(
      "Restart stacks or services, or run a job now\n\nThe tasks are replaced as each service's update_config says. It waits until the new ones are running. A job runs only if you name it.",
    )
    .addHelpText(
      'after',
      examples('berth restart demo_web', 'berth restart demo', 'berth restart demo_backup --detach'),
    );
}

export function addRollback(program: Command, context: Context): void {
  withChangeOptions(program.command('rollback'))
    .description(
      'Return a stack or service to an earlier revision\n\nIt waits until that revision is running. Data in volumes is not rolled back.',
    )
    .argument('<stack|service>', 'a stack or a service')
    .option(
      '--to <revision>',
      "a revision from `berth history` (default: the latest that differs and didn't fail)",
      revisionNumber,
    )
    .addOption(forceOption())
    .addHelpText(
      'after',
      examples('berth rollback demo', 'berth rollback demo_web --plan', 'berth rollback demo --to 3'),
    )
    .action(async (typed: string, flags: ChangeFlags & { to?: number }) => {
      const request: RollbackRequest = { name: await context.names.target(typed), revision: flags.to };
      const name = bareName(request.name);
      if (flags.plan) return printPlan(context, { action: 'rollback', ...request }, `Rolling ${name} back`);
      const applied = await withConfirmation(context, flags, (force) =>
        context.api.call('POST /v1/rollback', { query: { force }, body: request }),
      );
      // A removed service can't be asked about by name. Only a stack's rollback removes any, so follow the stack then.
      const removes = applied.services.some(({ action }) => action === 'remove');
      const scopes = removes ? [{ stack: name }] : servicesOf(applied);
      const result = await followApplied(context, `rolling back ${name}`, applied, scopes, flags);
      printOutcome(context.output, result, [`Rolled back ${name} to revision ${applied.revision}.`]);
    });
}

const EVEN = 'Nothing to move: the tasks are spread as evenly as their data and their projects allow.';

export function addRebalance(program: Command, context: Context): void {
  const { api, output } = context;
  program
    .command('rebalance')
    .description(
      'Spread tasks evenly over the nodes, as after adding one\n\nIt moves as few tasks as it can, and waits until they are running.',
    )
    .argument('[stack|service...]', 'stacks or services (default: all)')
    .addOption(planOption())
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth rebalance', 'berth rebalance --plan', 'berth rebalance shop demo_web'))
    .action(async (typed: string[], flags: ChangeFlags) => {
      const request: RebalanceRequest = typed.length > 0 ? { names: await context.names.targets(typed) } : {};
      if (flags.plan) {
        const plan = await api.call('POST /v1/rebalance/plan', { body: request });
        output.warn(plan.warnings);
        return output.result(plan, () => moveLines(plan, 'A rebalance', EVEN));
      }
      const applied = await api.call('POST /v1/rebalance', { body: request });
      const moved = shortList(applied.services.map(({ name }) => name));
      const result = await followApplied(context, `rebalancing ${moved}`, applied, servicesOf(applied), flags);
      printOutcome(output, result, [moved ? `Rebalanced ${moved}.` : EVEN]);
    });
}
