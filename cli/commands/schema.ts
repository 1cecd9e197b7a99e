import type { Command } from 'commander';
import type { Context } from '../context.ts';
import { examples } from '../flags.ts';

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
