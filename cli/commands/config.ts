// The commands about Compose files that need no cluster: `config` and `schema`.
import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type FileFlags, fileOptions, readProject, STACK_ARGUMENT } from '../deploy/stack.ts';
import { examples } from '../flags.ts';

export function addConfig(program: Command, { output }: Context): void {
  const command = program
    .command('config')
    .description(
      'Print a Compose file as Berth reads it\n\nFiles are merged and variables are filled in. This needs no cluster.',
    )
    .argument('[stack]', STACK_ARGUMENT)
    .addHelpText('after', examples('berth config', 'berth config -f compose.yaml -f prod.yaml --json'))
    .action(async (name: string | undefined, flags: FileFlags) => {
      const { config, warnings } = await readProject(name, flags);
      const { composeYaml } = await import('../../shared/util/compose-yaml.ts');
      output.warn(warnings);
      output.result(config, () => composeYaml(config).split('\n').slice(0, -1));
    });
  for (const option of fileOptions()) command.addOption(option);
}

export function addSchema(program: Command, { output }: Context): void {
  program
    .command('schema')
    .description('Print a JSON Schema of Compose files, for editors')
    .addHelpText('after', examples('berth schema > compose.schema.json'))
    .action(async () => {
      const { COMPOSE_JSON_SCHEMA } = await import('../compose/schema/file.ts');
      output.result(COMPOSE_JSON_SCHEMA, () => JSON.stringify(COMPOSE_JSON_SCHEMA, null, 2).split('\n'));
    });
}
