import type { Command } from 'commander';
import type { VolumeView } from '../../shared/api/volumes.ts';
import { shortVolumeName } from '../../shared/model/storage.ts';
import type { Context } from '../context.ts';
import { examples, nonEmpty, repeatable, splitPair } from '../flags.ts';
import { table } from '../output/table.ts';
import { addVolumeMove } from './volume-move.ts';

interface CreateFlags {
  node?: string;
  driver?: string;
  opt?: string[];
  label?: string[];
}

function notesOf({ state, nodeState, movingTo, anonymous, node, pinned }: VolumeView): string {
  const states = {
    present: anonymous && `anonymous, at ${anonymous.target} of ${anonymous.service}`,
    moving: `being moved to ${movingTo}`,
    original:
      pinned.length > 0 ? `may be the newest copy; see \`berth why ${pinned[0]}\`` : 'the original, kept from a move',
    superseded: 'superseded by another copy, and kept',
    standby: "a standby's copies",
    copy: 'an unfinished copy',
    missing: nodeState === 'away' ? 'not there' : 'no longer there',
  };
  const nodes = { connected: undefined, away: `as last seen: ${node} is away`, removed: `${node} was removed` };
  return [states[state], nodes[nodeState]].filter(Boolean).join('; ');
}

function volumeTable(volumes: VolumeView[]): string[] {
  return table(volumes, {
    NAME: ({ name }) => shortVolumeName(name),
    NODE: ({ node }) => node,
    DRIVER: ({ driver, local }) => (driver === 'local' && !local ? 'local (network)' : driver),
    STACK: ({ stack }) => stack,
    'USED BY': ({ usedBy }) => usedBy.join(','),
    PINNED: ({ pinned }) => pinned.join(','),
    NOTE: notesOf,
  });
}

function pairsOf(texts: string[] | undefined): Record<string, string> | undefined {
  return texts && Object.fromEntries(texts.map((text) => splitPair(text, 'KEY=VALUE')));
}

export function addVolume(program: Command, context: Context): void {
  const { api, output } = context;
  const group = program
    .command('volume')
    .description('List, create, move and remove volumes')
    .addHelpText('after', examples('berth volume ls', 'berth volume move demo_data n2'));

  group
    .command('ls')
    .description('List the volumes on all nodes, and the services that use them')
    .option('-a, --all', 'also show anonymous volumes that no task is pinned to')
    .addHelpText('after', examples('berth volume ls', 'berth volume ls --all --json'))
    .action(async ({ all }: { all?: boolean }) => {
      const volumes = await api.call('GET /v1/volumes', { query: { all } });
      output.result(volumes, () => volumeTable(volumes));
    });

  group
    .command('create')
    .description('Create a volume that stacks can use as `external`')
    .argument('<name>', "the volume's name")
    .option(
      '--node <node>',
      'the node to create it on (default: the least busy, or every node for a network share)',
      nonEmpty,
    )
    .option('--driver <driver>', 'the volume driver (default: local)', nonEmpty)
    .addOption(repeatable('-o, --opt <key=value>', 'an option for the driver'))
    .addOption(repeatable('--label <key=value>', 'a label for the volume'))
    .addHelpText(
      'after',
      examples(
        'berth volume create pgdata --node n2',
        'berth volume create media --opt type=nfs --opt o=addr=10.0.0.5,ro --opt device=:/media',
      ),
    )
    .action(async (name: string, { node, driver, opt, label }: CreateFlags) => {
      const body = { name, node, driver, options: pairsOf(opt), labels: pairsOf(label) };
      const change = await api.call('POST /v1/volumes', { body });
      output.warn(change.warnings);
      output.result(change, () => [`Created ${name} on ${change.nodes.join(', ')}.`]);
    });

  group
    .command('rm')
    .description('Delete a volume and its data from one node')
    .argument('<volume>', "the volume's name")
    .option('--node <node>', 'the node to delete it from, if several have a volume of that name', nonEmpty)
    .option(
      '--forget',
      "for a node that is gone for good: delete nothing, and let the volume's services start elsewhere, empty",
    )
    .addHelpText('after', examples('berth volume rm demo_data', 'berth volume rm demo_data --node n1'))
    .action(async (name: string, { node, forget }: { node?: string; forget?: boolean }) => {
      const change = await api.call('DELETE /v1/volumes/:name', { params: { name }, query: { node, forget } });
      output.warn(change.warnings);
      const volume = `${name} on ${change.nodes.join(', ')}`;
      output.result(change, () => [
        forget
          ? `Forgot ${volume}. Nothing was deleted, and no service waits for that copy any more.`
          : `Removed ${volume}.`,
      ]);
    });

  group
    .command('unpin')
    .description(
      'Stop tying services to the node that has a volume or folder\n\nNothing is deleted or copied, so a task that is then placed on another node starts without that data.',
    )
    .argument('<volume|path>', "the volume's name, or the folder's path")
    .option('--node <node>', 'the node to unpin from, if services are pinned to it on several', nonEmpty)
    .addHelpText('after', examples('berth volume unpin /srv/db --node n1'))
    .action(async (name: string, { node }: { node?: string }) => {
      const change = await api.call('POST /v1/unpin', { body: { name, node } });
      output.result(change, () => [
        `Unpinned ${shortVolumeName(change.name)} on ${change.nodes.join(', ')}. Its tasks are placed anew.`,
      ]);
    });

  addVolumeMove(group, context);
}
