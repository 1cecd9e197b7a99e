// How clients find the one manager that leads.

/** On every answer of a manager that has standbys: all managers' addresses, comma-separated, the leader's first. */
export const MANAGERS_HEADER = 'berth-managers';
/** On the answers of one that doesn't lead, and that has therefore changed nothing: a `NotLeading`. */
export const ROLE_HEADER = 'berth-role';
/** What the user should know about any answer of this manager's. */
export const NOTICE_HEADER = 'berth-notice';

/** `cut-off`: it can't reach the store. If it led until then, it answers reads from what it knew. */
export type NotLeading = 'standby' | 'cut-off';
