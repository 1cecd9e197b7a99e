import { hostname, networkInterfaces } from 'node:os';
import type { LocateRequest, Location } from '../../../shared/api/secrets.ts';
import { inodeOf, thisSystem } from '../../../shared/util/file-identity.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { Session } from '../rollout.ts';

const MAX_ADDRESSES = 1000;

/** Which node this machine is, if any. It needs no right to the agent's files. */
export async function locate({ cluster }: Session, { stack, directory }: LocalStack): Promise<Location> {
  const system = await thisSystem();
  if (system === undefined) return { node: null, elsewhere: [] };
  const addresses = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
  const request: LocateRequest = {
    stack: stack.name,
    hostname: hostname(),
    addresses: addresses.slice(0, MAX_ADDRESSES),
    whereabouts: { system, directory, inode: await inodeOf(directory) },
  };
  return cluster.call<Location>('POST', '/v1/locate', request);
}
