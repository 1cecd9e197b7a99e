// The response headers by which clients find the one manager that leads.

/** Sent with every answer of a manager on etcd: all managers' addresses, comma-separated, the leader's first. */
export const MANAGERS_HEADER = 'berth-managers';
/** Sent by a manager that doesn't lead, and has therefore changed nothing. Its value is a `NotLeading`. */
export const ROLE_HEADER = 'berth-role';
/**
 * A warning for the user that applies to all of this manager's answers, such as that a restore waits to be confirmed.
 */
export const NOTICE_HEADER = 'berth-notice';

/** `cut-off`: the manager can't reach its store. If it led until then, it answers reads from what it last knew. */
export type NotLeading = 'standby' | 'cut-off';
