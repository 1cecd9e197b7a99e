import type { Command } from 'commander';
import type { FloatingAddressView } from '../../shared/model/network.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import { pause } from '../../shared/util/wait.ts';
import type { Context } from '../context.ts';
import { detachOption, examples, nonEmpty, timeoutOption, type WaitFlags } from '../flags.ts';
import { table } from '../output/table.ts';
import { shortList } from '../output/text.ts';

const POLL_MS = 250;

function addressTable(addresses: FloatingAddressView[]): string[] {
  return table(addresses, {
    ADDRESS: ({ address }) => address,
    NODE: ({ nodes }) => shortList(nodes, 5, ','),
    STANDBYS: ({ standbys }) => shortList(standbys, 5, ','),
    NOTE: ({ problem }) => problem,
  });
}

/** Polls until `pending` finds nothing to wait for. At the timeout it throws, with what `pending` said last. */
async function waitFor(pending: () => Promise<string | undefined>, { detach, timeout }: WaitFlags): Promise<void> {
  const deadlineMs = systemClock.monotonicMs() + timeout;
  while (!detach) {
    const cause = await pending();
    if (cause === undefined) return;
    if (systemClock.monotonicMs() >= deadlineMs)
      throw new Error(`timed out after ${formatDuration(timeout)}: ${cause}`);
    await pause(systemClock, POLL_MS);
  }
}

export function addAddress(program: Command, { api, output }: Context): void {
  const group = program
    .command('address')
    .description('Add, list and remove LAN addresses that outlive any node')
    .addHelpText(
      'after',
      examples('berth address add 192.168.1.50', 'berth address ls', 'berth address rm 192.168.1.50'),
    );

  group
    .command('ls')
    .description('List the floating addresses, and the node that holds each')
    .addHelpText('after', examples('berth address ls'))
    .action(async () => {
      const addresses = await api.call('GET /v1/addresses');
      output.result(addresses, () => addressTable(addresses));
    });

  group
    .command('add')
    .description(
      'Add a floating address, at which every published port answers\n\nOne node holds it, and another takes it over if that one fails. The nodes need keepalived.',
    )
    .argument('<ip>', "a free IPv4 address on the nodes' LAN, outside your DHCP range", nonEmpty)
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth address add 192.168.1.50'))
    .action(async (address: string, flags: WaitFlags) => {
      const { warnings } = await api.call('POST /v1/addresses', { body: { address } });
      output.warn(warnings);
      let view: FloatingAddressView = { address, nodes: [], standbys: [], problem: null };
      await waitFor(async () => {
        const found = (await api.call('GET /v1/addresses')).find((each) => each.address === address);
        if (!found) throw new Error(`${address} was removed again`);
        view = found;
        return view.nodes.length === 1 ? undefined : `${address} was added, but ${view.problem}`;
      }, flags);
      const holder = view.nodes[0] ? ` ${view.nodes[0]} holds it now.` : '';
      output.result({ ...view, warnings }, () => [`Added the floating address ${address}.${holder}`]);
    });

  group
    .command('rm')
    .description('Remove a floating address')
    .argument('<address>', 'the floating address', nonEmpty)
    .addOption(detachOption())
    .addOption(timeoutOption())
    .addHelpText('after', examples('berth address rm 192.168.1.50'))
    .action(async (address: string, flags: WaitFlags) => {
      const removal = await api.call('DELETE /v1/addresses/:address', { params: { address } });
      output.warn(removal.warnings);
      await waitFor(async () => {
        const holder = (await api.call('GET /v1/nodes')).find(
          ({ connected, fingerprint }) =>
            connected && fingerprint.clusterNetwork?.floating?.some((each) => each.address === address),
        );
        return holder && `${holder.name} has not given ${address} up yet`;
      }, flags);
      output.result(removal, () => [`Removed the floating address ${address}.`]);
    });
}
