/** The names under which Compose looks for a project's file, in order. This loads nothing of the reader. */
export const DEFAULT_NAMES = ['compose.yaml', 'compose.yml', 'docker-compose.yml', 'docker-compose.yaml'];
