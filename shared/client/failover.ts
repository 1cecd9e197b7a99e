// Detects that another manager has taken over from one that is not answering a request.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { ROLE_HEADER } from '../api/headers.ts';
import type { Credential } from '../api/token.ts';
import { dialManager, MANAGER_SERVER_NAME } from './dial.ts';

const ASK_TIMEOUT_MS = 2000;
const ASK_EVERY_MS = 300;

/** What is at an address: the leader, the silent manager itself, or a standby or nothing. */
type Finding = 'leads' | 'same' | 'neither';

/** Identifies a manager by its certificate, because one manager can have several addresses. */
const identityOf = (socket: TLSSocket): string | undefined => socket.getPeerCertificate()?.fingerprint256;

async function ask(
  address: string,
  { caHash, secret }: Credential,
  silent: TLSSocket,
  signal: AbortSignal,
): Promise<Finding> {
  const { socket } = await dialManager({ managers: [address], caHash, timeoutMs: ASK_TIMEOUT_MS, signal });
  const deadline = setTimeout(() => socket.destroy(), ASK_TIMEOUT_MS);
  try {
    if (identityOf(socket) === identityOf(silent)) return 'same';
    const headers = { authorization: `Bearer ${secret}` };
    const sent = request({ createConnection: () => socket, host: MANAGER_SERVER_NAME, path: '/v1/cluster', headers });
    const [response] = (await once(sent.on('error', () => undefined).end(), 'response', { signal })) as [
      IncomingMessage,
    ];
    response.on('error', () => undefined);
    return response.headers[ROLE_HEADER] ? 'neither' : 'leads';
  } finally {
    clearTimeout(deadline);
    socket.destroy();
  }
}

/**
 * After `afterMs`, polls the other managers. Resolves to true once one of them leads in place of the manager at the far
 * end of `silent`, or to false when `signal` is aborted.
 */
export async function waitForNewLeader(
  silent: TLSSocket,
  others: () => Credential,
  afterMs: number,
  signal: AbortSignal,
): Promise<boolean> {
  const pause = (ms: number, until: AbortSignal): Promise<boolean> =>
    sleep(ms, true, { signal: until, ref: false }).catch(() => false);
  if (!(await pause(afterMs, signal))) return false;
  const found = new AbortController();
  const watch = async (address: string): Promise<void> => {
    const over = AbortSignal.any([signal, found.signal]);
    do {
      const finding = await ask(address, others(), silent, over).catch((): Finding => 'neither');
      if (finding === 'leads') found.abort();
      if (finding === 'same') return;
    } while (await pause(ASK_EVERY_MS, over));
  };
  await Promise.all(others().managers.map(watch));
  return found.signal.aborted && !signal.aborted;
}
