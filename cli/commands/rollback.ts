import { type Command, InvalidArgumentError } from 'commander';
import type { Applied, RollbackRequest } from '../../shared/api/schemas.ts';
import type { Context } from '../context.ts';
import { callConfirmed, type ForceFlag, forceOption } from '../deploy/confirm.ts';
import { conclude, followApplied, servicesOf } from '../deploy/rollout.ts';
import { detachOption, examples, timeoutOption, type WaitFlags } from '../flags.ts';

function revisionNumber(text: string): number {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('it must be a number that `berth history` lists');
  return Number(text);
}

export function addRollback(program: Command, context: Context): void {
  program
    .command('rollback')
    .description('go back to an earlier revision of a stack or a service, and wait until it runs')
    .argument('<stack|service>', 'a stack or a service')
    .option('--to <revision>', "a revision (default: the latest that differs and didn't fail)", revisionNumber)
    .addOption(forceOption())
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth rollback demo', 'berth rollback demo_web', 'berth rollback demo --to 3'))
    .action(async (name: string, flags: WaitFlags & ForceFlag & { to?: number }) => {
      const request: RollbackRequest = { name, revision: flags.to };
      const applied = await callConfirmed<Applied>(
        context,
        { method: 'POST', path: '/v1/rollback', body: request },
        flags,
      );
      // Only a stack's rollback removes services, and they can't be asked for by name once they are gone.
      const removes = applied.services.some(({ action }) => action === 'remove');
      const scopes = removes ? [{ stack: name }] : servicesOf(applied);
      const result = await followApplied(context, `rolling back ${name}`, applied, scopes, flags);
      conclude(context.output, result, [`Rolled back ${name}${flags.to ? ` to revision ${flags.to}` : ''}.`]);
    });
}
