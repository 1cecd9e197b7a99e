// The token with which `berth up` joins its own agent to its own manager.
import { hostname } from 'node:os';
import type { NewToken, TokenRequest } from '../../shared/api/schemas.ts';
import { ManagerApi, type Transport } from '../../shared/client/api.ts';
import { InputError } from '../../shared/util/errors.ts';

/** The token is revoked after use. It is short-lived in case the process is killed before that. */
const OWN_TOKEN: TokenRequest = { kind: 'agent', role: 'manager', ttlMs: 10 * 60_000 };

/** The existing node that this machine is rejoining as, if the cluster has one of its name. */
async function nodeToReplace(
  api: ManagerApi,
  given: string | undefined,
  isOneOfSeveral: boolean,
): Promise<string | undefined> {
  // With several managers, a node of this name may be another manager's, so it is taken over only after a restore.
  // Otherwise the cluster is still up, and the user can run `berth node rm`.
  if (isOneOfSeveral && (await api.call('GET /v1/restore')).backupTakenAt === null) return undefined;
  const name = given ?? hostname();
  const node = (await api.call('GET /v1/nodes')).find((each) => each.name === name);
  // Two machines may share a host name, and a live worker is silent while it still dials the manager's old address.
  if (node?.role === 'worker' && given === undefined) {
    throw new InputError(
      `the cluster has a worker named ${name}; give --name ${name} if this machine takes its place, or else another --name`,
    );
  }
  return node?.name;
}

/** Makes the join token. A node that has lost its identity, as before a restore, gets its old place back with it. */
export async function ownToken(
  manager: Transport,
  name: string | undefined,
  isOneOfSeveral: boolean,
): Promise<NewToken> {
  const api = new ManagerApi(manager);
  const replaces = await nodeToReplace(api, name, isOneOfSeveral);
  return api.call('POST /v1/tokens', { body: { ...OWN_TOKEN, replaces } });
}
