import type { Command } from 'commander';
import type { Applied, Plan, RebalanceRequest } from '../../shared/api/schemas.ts';
import type { Context } from '../context.ts';
import { conclude, followApplied, servicesOf } from '../deploy/rollout.ts';
import { detachOption, examples, planOption, timeoutOption, type WaitFlags } from '../flags.ts';
import { moveLines } from '../output/placement.ts';
import { shortList } from '../output/text.ts';

const EVEN = 'Nothing to move: the tasks are spread as evenly as their data and their projects allow.';

export function addRebalance(program: Command, context: Context): void {
  const { cluster, output } = context;
  program
    .command('rebalance')
    .description('even tasks out over the nodes with the fewest moves, and wait until they run')
    .argument('[stack|service...]', 'stacks or services (default: all)')
    .addOption(planOption())
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth rebalance', 'berth rebalance --plan', 'berth rebalance shop demo_web'))
    .action(async (names: string[], flags: WaitFlags & { plan?: boolean }) => {
      const request: RebalanceRequest = names.length > 0 ? { names } : {};
      if (flags.plan) {
        const plan = await cluster.call<Plan>('POST', '/v1/rebalance/plan', request);
        output.warn(plan.warnings);
        return output.result(plan, () => moveLines(plan, 'A rebalance', EVEN));
      }
      const applied = await cluster.call<Applied>('POST', '/v1/rebalance', request);
      const moved = shortList(applied.services.map(({ name }) => name));
      const result = await followApplied(context, `rebalancing ${moved}`, applied, servicesOf(applied), flags);
      conclude(output, result, [moved ? `Rebalanced ${moved}.` : EVEN]);
    });
}
