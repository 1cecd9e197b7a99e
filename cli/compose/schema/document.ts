import { composeFile } from './file.ts';

/**
 * The JSON Schema for editors. It is generated from the shapes that read a file, so the two always know the same keys.
 */
export const COMPOSE_JSON_SCHEMA: object = {
  $schema: 'http://json-schema.org/draft-07/schema#',
  title: 'A Compose file as Berth reads it, with x-berth',
  ...composeFile.schema,
};
