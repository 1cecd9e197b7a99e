// The token with which `berth up` joins its own agent to its own manager.
import { hostname } from 'node:os';
import type { RestoreStatus } from '../../shared/api/restore.ts';
import type { NewToken, NodeView, TokenRequest } from '../../shared/api/schemas.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Cluster } from '../client/cluster.ts';

/** The token is revoked after use. It is short-lived in case the process is killed before that. */
const OWN_TOKEN: TokenRequest = { kind: 'agent', role: 'manager', ttlMs: 10 * 60_000 };

type Caller = Pick<Cluster, 'call'>;

/** The existing node that this machine is rejoining as, if the cluster has one of its name. */
async function nodeToReplace(
  cluster: Caller,
  given: string | undefined,
  isOneOfSeveral: boolean,
): Promise<string | undefined> {
  // With several managers, a node of this name may be another manager's, so it is taken over only after a restore.
  // Otherwise the cluster is still up, and the user can run `berth node rm`.
  if (isOneOfSeveral && (await cluster.call<RestoreStatus>('GET', '/v1/restore')).backupTakenAt === null)
    return undefined;
  const name = given ?? hostname();
  const node = (await cluster.call<NodeView[]>('GET', '/v1/nodes')).find((each) => each.name === name);
  // Two machines may share a host name, and a live worker is silent while it still dials the manager's old address.
  if (node?.role === 'worker' && given === undefined) {
    throw new InputError(
      `the cluster has a worker named ${name}; give --name ${name} if this machine takes its place, or else another --name`,
    );
  }
  return node?.name;
}

/** Makes the join token. A node that has lost its identity, as before a restore, gets its old place back with it. */
export async function ownToken(cluster: Caller, name: string | undefined, isOneOfSeveral: boolean): Promise<NewToken> {
  const replaces = await nodeToReplace(cluster, name, isOneOfSeveral);
  return cluster.call<NewToken>('POST', '/v1/tokens', { ...OWN_TOKEN, replaces });
}
