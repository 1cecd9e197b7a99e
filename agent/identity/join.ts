// Joining a cluster: checks the options, and exchanges the join token for a node identity.
import { type Credential, decodeToken, newSecret } from '../../shared/api/token.ts';
import { NodeLabels, NodeName } from '../../shared/model/values.ts';
import { JoinAnswer, type JoinRequest } from '../../shared/protocol/messages.ts';
import { parseAddress, usableAddresses } from '../../shared/util/address.ts';
import { backOffMs } from '../../shared/util/back-off.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { InputError, messageOf, Refusal } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import { pause } from '../../shared/util/wait.ts';
import type { SavedState } from '../util/saved-state.ts';
import { IDENTITY_FILE, type Identity, newPendingJoin, readSaved, type Saved } from './identity.ts';

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 2000;

export interface JoinOptions {
  join?: string | undefined;
  name?: string | undefined;
  labels: Record<string, string>;
  managers?: string[] | undefined;
}

export interface JoinParts {
  state: SavedState;
  clock: Clock;
  log: Log;
  hostname: string;
  /** Rejects with the errors of ManagerClient, and at once when the signal is aborted. */
  postJoin(credential: Credential, request: JoinRequest, signal: AbortSignal): Promise<unknown>;
}

export interface PreparedJoin {
  name: string;
  /** Joins unless the node already has. Rejects if the node is refused or the signal is aborted. */
  complete(signal: AbortSignal): Promise<Identity>;
}

function isWorthRetrying(error: unknown): boolean {
  return error instanceof Refusal ? error.code === 'unavailable' : !(error instanceof InputError);
}

async function askToJoin(
  parts: JoinParts,
  token: Credential,
  request: JoinRequest,
  signal: AbortSignal,
): Promise<JoinAnswer> {
  let lastMessage: string | undefined;
  for (let retry = 0; ; retry++) {
    signal.throwIfAborted();
    try {
      return JoinAnswer.parse(await parts.postJoin(token, request, signal));
    } catch (error) {
      if (signal.aborted || !isWorthRetrying(error)) throw error;
      if (messageOf(error) !== lastMessage)
        parts.log.warn({}, `can't join yet, and will keep trying: ${messageOf(error)}`);
      lastMessage = messageOf(error);
    }
    await pause(parts.clock, backOffMs(retry, FIRST_RETRY_MS, MAX_RETRY_MS), signal);
  }
}

function checkAgainst(identity: Identity, token: Credential | undefined, name: string | undefined, path: string): void {
  if (token && token.caHash !== identity.caHash) {
    throw new InputError(
      `the token is of a different cluster than the one that this node joined (${path}); ` +
        'leave out --join, or give another --data-dir',
    );
  }
  if (name !== undefined && name !== identity.name) {
    throw new InputError(
      `this node joined as "${identity.name}" (${path}) and can't be renamed to "${name}"; ` +
        'leave out --name, or give another --data-dir',
    );
  }
}

/** Checks the options against the saved identity, and throws InputError if they conflict. It changes nothing. */
export async function checkJoin(
  options: JoinOptions,
  parts: Pick<JoinParts, 'state' | 'hostname'>,
): Promise<Saved & { name: string; token: Credential | undefined }> {
  const { state } = parts;
  const { labels, managers: preferred = [] } = options;
  for (const address of preferred) parseAddress(address);
  const token = options.join === undefined ? undefined : decodeToken(options.join);
  const { identity, pending } = await readSaved(state);
  if (identity) {
    checkAgainst(identity, token, options.name, state.pathOf(IDENTITY_FILE));
    return { name: identity.name, token, identity };
  }
  const name = options.name ?? parts.hostname;
  const badName = NodeName.safeParse(name).error?.issues[0];
  if (badName)
    throw new InputError(`${JSON.stringify(name)} can't be the node's name: ${badName.message}; give --name`);
  const badLabel = NodeLabels.safeParse(labels).error?.issues[0];
  if (badLabel) {
    const message = badLabel.code === 'invalid_key' ? badLabel.issues[0]?.message : badLabel.message;
    throw new InputError(`label ${JSON.stringify(String(badLabel.path[0]))}: ${message}`);
  }
  return { name, token, pending };
}

/** Throws InputError as `checkJoin` does, and also if the node has not joined and has no token. */
export async function prepareJoin(options: JoinOptions, parts: JoinParts): Promise<PreparedJoin> {
  const { state } = parts;
  const { labels, managers: preferred = [] } = options;
  const { name, token, identity, pending: earlier } = await checkJoin(options, parts);
  if (identity) return { name, complete: async () => identity };
  if (!token) {
    throw new InputError('this node has not joined a cluster; give --join with a token from `berth token agent`');
  }
  return {
    name,
    async complete(signal) {
      // A secret that one cluster may have seen is never sent to another cluster.
      const pending = earlier?.caHash === token.caHash ? earlier : newPendingJoin(newSecret(), token.caHash);
      if (pending !== earlier) await state.write(IDENTITY_FILE, JSON.stringify(pending));
      const managers = usableAddresses([...preferred, ...token.managers]);
      const answer = await askToJoin(parts, { ...token, managers }, { name, labels, secret: pending.secret }, signal);
      const joined = { ...pending, ...answer, managers, epoch: 0 };
      await state.write(IDENTITY_FILE, JSON.stringify(joined));
      parts.log.info({ node: answer.name, cluster: answer.clusterId }, 'joined the cluster');
      return joined;
    },
  };
}
