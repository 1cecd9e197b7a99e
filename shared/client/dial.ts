// TLS connections to managers, which are trusted by the CA hash that a token carries.
import { X509Certificate } from 'node:crypto';
import { connect, type TLSSocket } from 'node:tls';
import { parseAddress } from '../util/address.ts';
import { sha256 } from '../util/canonical.ts';
import { messageOf } from '../util/errors.ts';

/** The name that Berth's own clients ask for, and that every manager's certificate carries. */
export const MANAGER_SERVER_NAME = 'berth-manager';

/**
 * How long an address is tried alone before the next is tried too. Tokens list addresses that not every host reaches.
 */
const HEAD_START_MS = 200;

export interface Dialled {
  socket: TLSSocket;
  address: string;
}

export interface DialOptions {
  managers: string[];
  /** The SHA-256 of the cluster's CA certificate. */
  caHash: string;
  timeoutMs: number;
  signal?: AbortSignal;
  /** Called when the first address that hasn't failed accepts the TCP connection, before the TLS handshake. */
  reached?: (() => void) | undefined;
}

/** No answer came from a manager. The request may or may not have reached one. */
export class Unreachable extends Error {}

/** No manager could be connected to, so the request was certainly not sent. */
export class NotDialled extends Unreachable {}

/**
 * Whether the peer's certificate was signed by the pinned CA. Validity dates are ignored on purpose: trust rests on the
 * pin alone, and a host whose clock says 1970 must still connect.
 */
function isPinned(socket: TLSSocket, caHash: string): boolean {
  const leaf = socket.getPeerCertificate(true);
  const issuer = leaf.issuerCertificate?.raw;
  if (!issuer || sha256(issuer) !== caHash) return false;
  return new X509Certificate(leaf.raw).verify(new X509Certificate(issuer).publicKey);
}

/** Connects to the first address that proves to be a manager of the pinned cluster. Nothing is sent before that. */
export function dialManager({ managers, caHash, timeoutMs, signal, reached }: DialOptions): Promise<Dialled> {
  return new Promise((resolve, reject) => {
    const waiting = managers.map((address) => ({ address, ...parseAddress(address) }));
    const causes = new Map(managers.map((address) => [address, 'no answer']));
    const attempts = new Set<TLSSocket>();
    const stagger = setInterval(tryNext, HEAD_START_MS);
    const deadline = setTimeout(giveUp, timeoutMs);

    function finish(): void {
      clearInterval(stagger);
      clearTimeout(deadline);
      signal?.removeEventListener('abort', giveUp);
      waiting.length = 0;
      for (const socket of attempts) socket.destroy();
      attempts.clear();
    }

    function giveUp(): void {
      finish();
      const tried = [...causes].map(([address, cause]) => `${address}: ${cause}`).join('; ');
      reject(new NotDialled(`can't reach a manager (${tried})`));
    }

    function tryNext(): void {
      const next = waiting.shift();
      if (!next) return;
      const { address, host, port } = next;
      // isPinned() replaces Node's own check, which needs the CA certificate and a correct clock. With no `ca`, Node
      // would parse all its public roots, which takes a third of the time of `berth ls`.
      const socket = connect({ host, port, servername: MANAGER_SERVER_NAME, rejectUnauthorized: false, ca: [] });
      attempts.add(socket);
      socket.on('error', (error) => {
        if (!attempts.delete(socket)) return;
        causes.set(address, 'code' in error ? String(error.code) : messageOf(error));
        if (attempts.size + waiting.length === 0) giveUp();
        else tryNext();
      });
      socket.once('connect', () => [...attempts][0] === socket && reached?.());
      socket.once('secureConnect', () => {
        if (!isPinned(socket, caHash)) {
          socket.destroy(new Error('it belongs to a different cluster: its certificate is not from the pinned CA'));
          return;
        }
        attempts.delete(socket);
        finish();
        resolve({ socket: socket.setNoDelay(true), address });
      });
    }

    signal?.addEventListener('abort', giveUp);
    if (signal?.aborted) giveUp();
    tryNext();
  });
}
