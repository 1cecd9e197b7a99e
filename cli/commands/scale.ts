import type { Command } from 'commander';
import type { Applied, ScaleRequest } from '../../shared/api/schemas.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Context } from '../context.ts';
import { callConfirmed, type ForceFlag, forceOption } from '../deploy/confirm.ts';
import { conclude, followApplied, servicesOf } from '../deploy/rollout.ts';
import { detachOption, examples, splitPair, timeoutOption, type WaitFlags } from '../flags.ts';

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
    .description('set how many replicas services have, and wait until they run')
    .argument('<service=replicas...>', "a service's full name and its new count")
    .addOption(forceOption())
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth scale demo_web=6', 'berth scale demo_web=2 demo_worker=0 --detach'))
    .action(async (args: string[], flags: WaitFlags & ForceFlag) => {
      const request = readScaleRequest(args);
      const names = Object.keys(request.replicas);
      const applied = await callConfirmed<Applied>(
        context,
        { method: 'POST', path: '/v1/scale', body: request },
        flags,
      );
      const result = await followApplied(context, `scaling ${names.join(', ')}`, applied, servicesOf(applied), flags);
      const done = Object.entries(request.replicas).map(([name, count]) => `Scaled ${name} to ${count}.`);
      conclude(context.output, result, done);
    });
}
