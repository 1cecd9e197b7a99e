// The agent's side of the lease keeper's process.
import { once } from 'node:events';
import { mkdir, rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { json } from 'node:stream/consumers';
import type { Credential } from '../../../shared/api/token.ts';
import { hasCode, removeIfEmpty } from '../../../shared/util/fs.ts';
import { startOwnProgram } from '../../util/detached.ts';
import type { KeeperRequest, LeaseStatus } from './keeper.ts';

const FOLDER = '/run/berth-leases';
const ANSWER_TIMEOUT_MS = 5000;

/** Tells the keeper what to keep. It starts one if there is a lease and none runs. */
export async function tellKeeper(
  nodeId: string,
  request: KeeperRequest & { credential: Credential },
): Promise<LeaseStatus[]> {
  const path = `${FOLDER}/${nodeId}.sock`;
  const ask = async (): Promise<LeaseStatus[]> => {
    const socket = connect({ path, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) });
    await once(socket, 'connect');
    return (await json(socket.end(JSON.stringify(request)))) as LeaseStatus[];
  };
  try {
    const statuses = await ask();
    // A keeper with no lease has removed its socket, and ends.
    if (statuses.length === 0) await removeIfEmpty(FOLDER);
    return statuses;
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ECONNREFUSED', 'EACCES')) throw error;
    if (request.leases.length === 0) {
      // A keeper that was killed has left its socket.
      if (hasCode(error, 'ECONNREFUSED')) await rm(path, { force: true }).then(() => removeIfEmpty(FOLDER));
      return [];
    }
    await mkdir(FOLDER, { recursive: true, mode: 0o700 });
    await startOwnProgram('agent/hooks/leases/main.js', [path]);
    return ask();
  }
}
