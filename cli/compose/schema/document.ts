import { composeFile } from './file.ts';

/** For editors. It comes from the shapes that read a file, so the two can't know different keys. */
export const COMPOSE_JSON_SCHEMA: object = {
  $schema: 'http://json-schema.org/draft-07/schema#',
  title: 'A Compose file as Berth reads it, with x-berth',
  ...composeFile.schema,
};
