// The commands about newer images: `outdated` and `update`.
import type { Command } from 'commander';
import type { OutdatedImage } from '../../shared/api/stacks.ts';
import { briefReason } from '../../shared/util/text.ts';
import type { Context } from '../context.ts';
import { followApplied, printOutcome, servicesOf } from '../deploy/rollout.ts';
import { allStacksOption, examples, listedScope } from '../flags.ts';
import { table } from '../output/table.ts';
import { shortList } from '../output/text.ts';
import type { ChangeFlags } from './service.ts';
import { printPlan, withChangeOptions } from './service.ts';

function noteOf({ error, triedTags }: OutdatedImage): string | undefined {
  if (error) return briefReason(error);
  return triedTags.length > 0 ? `auto_update tried tag ${triedTags.join(', ')}, and went back` : undefined;
}

function outdatedLines(rows: OutdatedImage[], isCached = false): string[] {
  if (rows.length === 0)
    return [
      isCached
        ? 'No newer image is known. Without --cached, the registries are asked.'
        : 'No image has anything newer.',
    ];
  const lines = table(rows, {
    SERVICE: ({ service }) => service,
    IMAGE: ({ image }) => image,
    'TAG MOVED': ({ tagMoved, error }) => (tagMoved ? 'yes' : error ? '?' : 'no'),
    'NEWER TAGS': ({ newerTags }) => newerTags.join(','),
    ...(rows.some(({ autoUpdate }) => autoUpdate) && { 'AUTO UPDATE': ({ autoUpdate }: OutdatedImage) => autoUpdate }),
    NOTE: noteOf,
  });
  const advice = [
    ...(rows.some(({ tagMoved }) => tagMoved) ? ['`berth update SERVICE` follows a tag that has moved.'] : []),
    ...(rows.some(({ newerTags }) => newerTags.length > 0)
      ? ['For a newer tag, change the Compose file and deploy.']
      : []),
  ];
  return advice.length > 0 ? [...lines, '', advice.join(' ')] : lines;
}

export function addOutdated(program: Command, context: Context): void {
  const { api, output } = context;
  program
    .command('outdated')
    .description(
      "List the images whose tag has moved, or that have a newer version\n\n`berth update` moves to a tag's newer image. For a newer tag, change the Compose file.",
    )
    .argument('[stack|service]', "a stack or a service (default: this folder's stack, or else all)")
    .option('--cached', 'show what the last check found, and ask no registry')
    .addOption(allStacksOption())
    .addHelpText('after', examples('berth outdated', 'berth outdated demo --json'))
    .action(async (name: string | undefined, { cached, allStacks }: { cached?: boolean; allStacks?: boolean }) => {
      const query = { of: await listedScope(context, name, allStacks), refresh: !cached };
      const rows = await api.call('GET /v1/outdated', { query });
      output.result(rows, () => outdatedLines(rows, cached));
    });
}

export function addUpdate(program: Command, context: Context): void {
  const { api, output, names } = context;
  withChangeOptions(program.command('update'))
    .description(
      "Move services to the images that their tags stand for now\n\nIt needs no Compose file. The tasks are replaced as each service's update_config says, and `berth rollback` goes back.",
    )
    .argument('[stack|service...]', "stacks or services (default: this folder's stack, or else all)")
    .addOption(allStacksOption())
    .addHelpText('after', examples('berth update demo', 'berth update demo_db --plan'))
    .action(async (typed: string[], flags: ChangeFlags & { allStacks?: boolean }) => {
      const isAll = typed.length === 0 && (flags.allStacks || !(await names.isInProject()));
      const body = isAll ? {} : { names: await names.targets(typed) };
      if (flags.plan) return printPlan(context, { action: 'update', ...body }, 'An update');
      const applied = await api.call('POST /v1/update', { body });
      const updated = shortList(applied.services.map(({ name }) => name));
      const result = await followApplied(context, `updating ${updated}`, applied, servicesOf(applied), flags);
      const nothing =
        result.warnings.length > 0
          ? 'Nothing was updated.'
          : 'Nothing to update: no tag has moved. `berth outdated` lists newer tags too.';
      printOutcome(output, result, [updated ? `Updated ${updated}.` : nothing]);
    });
}
