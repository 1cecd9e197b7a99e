// The commands that show what is deployed: `inspect` and `export`.
import type { Command } from 'commander';
import type { Deployed } from '../../shared/api/stacks.ts';
import { bareName } from '../client/project.ts';
import type { Context } from '../context.ts';
import { examples, revisionNumber } from '../flags.ts';
import { align, table } from '../output/table.ts';
import { shortImage, shortList } from '../output/text.ts';
import { standbyColumn, standbyProblems } from '../output/views.ts';

const MASKED =
  "a read token sees no environment values, commands or labels, so this file hides them and can't be deployed as it is";

function yamlLines({ yaml }: Deployed): string[] {
  return yaml.split('\n').slice(0, -1);
}

function facts({ stack, source, revision, time, actor, cause, services }: Deployed): string[] {
  return [
    ...align([
      ['Stack', stack],
      ['From', source ? `${source.files.join(', ')} on ${source.host}` : 'not recorded'],
      ['Revision', revision === null ? 'none' : `${revision}: ${cause} by ${actor}, at ${time?.replace(/\.\d+/, '')}`],
    ]),
    '',
    ...table(services, {
      SERVICE: ({ name }) => name,
      IMAGE: ({ image, imageDigest }) =>
        shortImage(imageDigest && !image.includes('@') ? `${image}@${imageDigest}` : image),
      NODES: ({ nodes, stopped }) => (stopped ? 'stopped' : shortList(nodes, 5, ',')),
      ...standbyColumn(services),
    }),
    ...standbyProblems(services),
  ];
}

export function addInspect(program: Command, { api, output, names }: Context): void {
  program
    .command('inspect')
    .description(
      'Show what is deployed, from where and by whom\n\nOnly an admin token sees environment values, and no token the content of a secret.',
    )
    .argument('[stack|service]', "a stack or a service (default: this folder's stack)")
    .addHelpText('after', examples('berth inspect demo', 'berth inspect demo_web --json'))
    .action(async (name: string | undefined) => {
      const deployed = await api.call('GET /v1/export', { query: { of: await names.required(name) } });
      output.result(deployed, () => [...facts(deployed), '', ...yamlLines(deployed)]);
    });
}

export function addExport(program: Command, { api, output, names }: Context): void {
  program
    .command('export')
    .description(
      "Print a deployed stack as a Compose file\n\nThe file deploys as unchanged. It has the stack's environment values, and only refers to the secrets, configs and built images that the cluster holds.",
    )
    .argument('[stack]', "the stack's name (default: this folder's)")
    .option('--revision <revision>', 'a revision from `berth history` (default: what is deployed now)', revisionNumber)
    .addHelpText('after', examples('berth export demo > deployed.yaml', 'berth export demo --revision 3'))
    .action(async (name: string | undefined, { revision }: { revision?: number }) => {
      const of = `stack/${bareName(name ?? (await names.required(undefined)))}`;
      const deployed = await api.call('GET /v1/export', { query: { of, revision } });
      if (deployed.masked) output.warn([MASKED]);
      output.result(deployed.compose, () => yamlLines(deployed));
    });
}
