import type { Command } from 'commander';
import type { NetworkView } from '../../shared/model/network.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty } from '../flags.ts';
import { table } from '../output/table.ts';
import { shortList } from '../output/text.ts';

function networkTable(networks: NetworkView[]): string[] {
  return table(networks, {
    NETWORK: (network) => network.name,
    INTERNAL: (network) => (network.internal ? 'yes' : 'no'),
    STACK: (network) => network.stack,
    SERVICES: (network) => shortList(network.services, 5, ','),
  });
}

export function addNetwork(program: Command, { api, output }: Context): void {
  const group = program
    .command('network')
    .description('Create, list and remove networks shared between stacks')
    .addHelpText('after', examples('berth network create proxy', 'berth network ls', 'berth network rm proxy'));

  group
    .command('ls')
    .description('List the networks, and the services on each')
    .addHelpText('after', examples('berth network ls'))
    .action(async () => {
      const networks = await api.call('GET /v1/networks');
      output.result(networks, () => networkTable(networks));
    });

  group
    .command('create')
    .description('Create a network that stacks can use as `external`')
    .argument('<name>', 'the name that Compose files use for the network', nonEmpty)
    .option('--internal', 'give containers no way out of the cluster through this network')
    .addHelpText('after', examples('berth network create proxy', 'berth network create --internal backend'))
    .action(async (name: string, { internal }: { internal?: boolean }) => {
      const network = await api.call('POST /v1/networks', { body: { name, internal } });
      output.result(network, () => [`Created the network ${name}.`]);
    });

  group
    .command('rm')
    .description('Remove a network that no service uses')
    .argument('<network>', "the network's name", nonEmpty)
    .addHelpText('after', examples('berth network rm proxy'))
    .action(async (name: string) => {
      const network = await api.call('DELETE /v1/networks/:name', { params: { name } });
      output.result(network, () => [`Removed the network ${name}.`]);
    });
}
