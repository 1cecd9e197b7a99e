import type { Command } from 'commander';
import type { ServiceView } from '../../shared/api/schemas.ts';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';
import { serviceTable } from '../output/views.ts';

export function addLs(program: Command, { cluster, output }: Context): void {
  program
    .command('ls')
    .description('list services, with unfinished updates and the runs of jobs')
    .addHelpText('after', examples('berth ls', 'berth ls --json'))
    .action(async () => {
      const services = await cluster.call<ServiceView[]>('GET', '/v1/services');
      output.result(services, () => serviceTable(services, Date.now()));
    });
}
