import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { type FileFlags, fileOptions, readProject, STACK_ARGUMENT } from '../deploy/stack.ts';
import { examples } from '../flags.ts';

export function addConfig(program: Command, { output }: Context): void {
  const command = program
    .command('config')
    .description('print a Compose file as Berth reads it; needs no cluster')
    .argument('[stack]', STACK_ARGUMENT)
    .addHelpText('after', examples('berth config', 'berth config -f compose.yaml -f prod.yaml --json'))
    .action(async (name: string | undefined, flags: FileFlags) => {
      const { config, warnings } = await readProject(name, flags);
      const { stringify } = await import('yaml');
      output.warn(warnings);
      // Quoted where a reader of YAML 1.1 would take "no" for false, or "22:22" for a number.
      const style = { compat: 'yaml-1.1', aliasDuplicateObjects: false, lineWidth: 0 };
      output.result(config, () => stringify(config, style).split('\n').slice(0, -1));
    });
  for (const option of fileOptions()) command.addOption(option);
}

export function addSchema(program: Command, { output }: Context): void {
  program
    .command('schema')
    .description('print a JSON Schema of Compose files with x-berth, for editors')
    .addHelpText('after', examples('berth schema > compose.schema.json'))
    .action(async () => {
      const { COMPOSE_JSON_SCHEMA } = await import('../compose/schema/document.ts');
      output.result(COMPOSE_JSON_SCHEMA, () => JSON.stringify(COMPOSE_JSON_SCHEMA, null, 2).split('\n'));
    });
}
