import { hostname } from 'node:os';
import type { RestoreStatus } from '../../shared/api/restore.ts';
import type { NewToken, NodeView, TokenRequest } from '../../shared/api/schemas.ts';
import { InputError } from '../../shared/util/errors.ts';
import type { Cluster } from '../client/cluster.ts';

/** It is revoked once used. The short life is for a process that is killed before that. */
const OWN_TOKEN: TokenRequest = { kind: 'agent', role: 'manager', ttlMs: 10 * 60_000 };

type Caller = Pick<Cluster, 'call'>;

async function formerSelf(
  cluster: Caller,
  given: string | undefined,
  isOneOfSeveral: boolean,
): Promise<string | undefined> {
  // A namesake may be another manager's node, and the cluster stays up for "berth node rm".
  if (isOneOfSeveral && (await cluster.call<RestoreStatus>('GET', '/v1/restore')).backupTakenAt === null)
    return undefined;
  const name = given ?? hostname();
  const node = (await cluster.call<NodeView[]>('GET', '/v1/nodes')).find((each) => each.name === name);
  // Two machines may well have one host name, and a worker is silent while it looks for the manager's old address.
  if (node?.role === 'worker' && given === undefined) {
    throw new InputError(
      `the cluster has a worker named ${name}; give --name ${name} if this machine takes its place, or else another --name`,
    );
  }
  return node?.name;
}

/** What `berth up` joins its own node with. If that node has lost its identity, as before a restore, it gets its place back. */
export async function ownToken(cluster: Caller, name: string | undefined, isOneOfSeveral: boolean): Promise<NewToken> {
  const replaces = await formerSelf(cluster, name, isOneOfSeveral);
  return cluster.call<NewToken>('POST', '/v1/tokens', { ...OWN_TOKEN, replaces });
}
