// The commands that change services that are already deployed: `scale`, `restart`, `rollback` and `rebalance`.
import type { Command } from 'commander';
import { InvalidArgumentError } from 'commander';
import type { RebalanceRequest, RollbackRequest, ScaleRequest } from '../../shared/api/schemas.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { type ForceFlag, forceOption, withConfirmation } from '../deploy/confirm.ts';
import { followApplied, printOutcome, servicesOf } from '../deploy/rollout.ts';
import { detachOption, examples, planOption, splitPair, timeoutOption, type WaitFlags } from '../flags.ts';
import { moveLines } from '../output/placement.ts';
import { shortList } from '../output/text.ts';

function readScaleRequest(args: string[]): ScaleRequest {
  const replicas = new Map<string, number>();
  for (const arg of args) {
    const [service, count] = splitPair(arg, 'SERVICE=N, such as demo_web=3');
    if (!/^\d+$/.test(count)) throw new InputError(`${service}: "${count}" is not a number of replicas`);
    if (replicas.has(service)) throw new InputError(`${service} is given twice`);
    replicas.set(service, Number(count));
  }
  return { replicas: Object.fromEntries(replicas) };
}

export function addScale(program: Command, context: Context): void {
  program
    .command('scale')
    .description('Change how many replicas a service has\n\nIt waits until they are running.')
    .argument('<service=replicas...>', 'a service (STACK_SERVICE) and its new number of replicas')
    .addOption(forceOption())
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth scale demo_web=6', 'berth scale demo_web=2 demo_worker=0 --detach'))
    .action(async (args: string[], flags: WaitFlags & ForceFlag) => {
      const request = readScaleRequest(args);
      const names = Object.keys(request.replicas);
      const applied = await withConfirmation(context, flags, (force) =>
        context.api.call('POST /v1/scale', { query: { force }, body: request }),
      );
      const result = await followApplied(context, `scaling ${names.join(', ')}`, applied, servicesOf(applied), flags);
      const done = Object.entries(request.replicas).map(([name, count]) => `Scaled ${name} to ${count}.`);
      printOutcome(context.output, result, done);
    });
}

export function addRestart(program: Command, context: Context): void {
  program
    .command('restart')
    .description(
      "Restart a service, or run a job now\n\nThe tasks are replaced as the service's update_config says. It waits until the new ones are running.",
    )
    .argument('<service>', "the service's name, STACK_SERVICE")
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth restart demo_web', 'berth restart demo_backup --detach'))
    .action(async (name: string, flags: WaitFlags) => {
      const applied = await context.api.call('POST /v1/services/:name/restart', { params: { name } });
      const result = await followApplied(context, `restarting ${name}`, applied, servicesOf(applied), flags);
      printOutcome(context.output, result, [`Restarted ${name}.`]);
    });
}

function revisionNumber(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('it must be a number that `berth history` lists');
  return Number(text);
}

export function addRollback(program: Command, context: Context): void {
  program
    .command('rollback')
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
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth rollback demo', 'berth rollback demo_web', 'berth rollback demo --to 3'))
    .action(async (name: string, flags: WaitFlags & ForceFlag & { to?: number }) => {
      const request: RollbackRequest = { name, revision: flags.to };
      const applied = await withConfirmation(context, flags, (force) =>
        context.api.call('POST /v1/rollback', { query: { force }, body: request }),
      );
      // A removed service can't be asked about by name. Only a stack's rollback removes any, so follow the stack then.
      const removes = applied.services.some(({ action }) => action === 'remove');
      const scopes = removes ? [{ stack: name }] : servicesOf(applied);
      const result = await followApplied(context, `rolling back ${name}`, applied, scopes, flags);
      printOutcome(context.output, result, [`Rolled back ${name}${flags.to ? ` to revision ${flags.to}` : ''}.`]);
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
    .action(async (names: string[], flags: WaitFlags & { plan?: boolean }) => {
      const request: RebalanceRequest = names.length > 0 ? { names } : {};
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
