// What an agent and its helper say to each other, as lines of JSON on a unix socket. A helper may be of an older
// version than its agent, so fields may only be added.
import { RUN_FOLDER } from '../layout.ts';
import type { Update } from '../view.ts';

export const HELPER_SOCKET = `${RUN_FOLDER}/helper.sock`;
export const HELPER_PID_FILE = `${RUN_FOLDER}/helper.pid`;
/** What `ps` shows for the helper. */
export const HELPER_TITLE = 'berth-network-helper';

/** What the helper needs besides the view. Each request has all of it. */
export interface HelperState {
  /** The ids of the peers that don't answer. */
  unreachable: string[];
  /** The ports to answer on over IPv6, such as `8080/tcp`. */
  ports: string[];
}

export interface HelperRequest extends HelperState {
  /** The agent's version. A helper that another version started ends as soon as that cuts no connection. */
  version: string;
  /** The first on a connection is the whole view. */
  updates: Update[];
}

/** Sent once a request has taken effect. */
export interface HelperReply {
  /** As in `NameServer`. */
  hasNamedTask: boolean;
  error?: string | undefined;
}
