/**
 * What a masked export has in place of a value. Berth refuses to read it, and to Docker Compose it is a required variable
 * that is not set.
 */
export const HIDDEN_VALUE = '${HIDDEN:?needs an admin token}';
