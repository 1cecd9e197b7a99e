// Finds the peers that this node can't reach through the tunnel. It needs no manager, and no agent on the peer.
import { connect } from 'node:net';
import type { Peer } from '../../../shared/protocol/network.ts';
import { hasCode } from '../../../shared/util/fs.ts';
import { gatewayOf, PROBE_PORT } from './layout.ts';
import type { View } from './view.ts';

export const PROBE_EVERY_MS = 1000;
/** Long enough for TCP to send its first packet twice. */
const TIMEOUT_MS = 1800;
/** A larger cluster's peers take turns. One that has begun to miss probes gets the next ones in any case. */
export const PROBES_PER_ROUND = 64;
/** A peer that answers has its turn in every second round at most, since probes are much of an idle node's work. */
const MIN_ROUNDS = 2;
/**
 * How many probes in a row must be unanswered, the latest included. Routing around a peer does little harm, so it
 * comes first. A new peer gets longer, since WireGuard repeats a lost handshake only after 5 s.
 */
const MISSES = { toRouteAround: 3, toReport: 5, toReportNewPeer: 12 };

/** Resolves with whether the peer's kernel has refused a connection, which proves the path both ways. */
export type Knock = (from: string, to: string) => Promise<boolean>;

export function knockOnTcp(from: string, to: string, port = PROBE_PORT): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = connect({ host: to, port, localAddress: from }).unref();
    const end = (isAnswered: boolean): void => {
      clearTimeout(timer);
      socket.destroy();
      resolve(isAnswered);
    };
    // The socket's own timeout would wake the process even after an answer. The wait for I/O comes first, because an
    // agent that has stalled may have an answer waiting.
    const timer = setTimeout(() => setImmediate(end, false), TIMEOUT_MS);
    socket.on('connect', () => end(true)).on('error', (error) => end(hasCode(error, 'ECONNREFUSED')));
  });
}

interface Path {
  misses: number;
  hasAnswered: boolean;
}

/** Keeps the view's `unreachable` up to date. It counts probes, not time, so that a stalled agent blames no peer. */
export class PeerProbes {
  /** The ids of the peers that have been unreachable for long enough to tell the manager. */
  reported: string[] = [];
  private readonly view: View;
  private readonly onChange: () => void;
  private readonly knock: Knock;
  private paths = new Map<string, Path>();
  private round = 0;

  constructor(view: View, onChange: () => void, knock: Knock = knockOnTcp) {
    this.view = view;
    this.onChange = onChange;
    this.knock = knock;
  }

  /** Whether the node has peers, and reaches none of them. */
  get isIsolated(): boolean {
    return this.paths.size > 0 && this.view.unreachable.size === this.paths.size;
  }

  /** Sends one round of probes. While the node's own network is not up, no peer is to blame. */
  probe(isUp: boolean): void {
    const { settings } = this.view;
    const peers = isUp ? [...this.view.peers.values()].filter(({ addresses }) => addresses) : [];
    this.paths = new Map(
      peers.map(({ nodeId }) => [nodeId, this.paths.get(nodeId) ?? { misses: 0, hasAnswered: false }]),
    );
    const turn = this.round++ % Math.max(MIN_ROUNDS, Math.ceil(peers.length / PROBES_PER_ROUND));
    for (const [index, peer] of peers.entries())
      if (settings) this.probePeer(peer, gatewayOf(settings.subnet), Math.floor(index / PROBES_PER_ROUND) === turn);
    this.judge();
  }

  private probePeer({ nodeId, subnet }: Peer, from: string, hasTurn: boolean): void {
    const path = this.paths.get(nodeId);
    if (!path || !(hasTurn || (path.misses > 0 && path.misses < MISSES.toReportNewPeer))) return;
    path.misses++;
    void this.knock(from, gatewayOf(subnet)).then((isAnswered) => {
      if (!isAnswered) return;
      Object.assign(path, { misses: 0, hasAnswered: true });
      if (this.view.unreachable.has(nodeId)) this.judge();
    });
  }

  private judge(): void {
    const idsWith = (test: (path: Path) => boolean): string[] =>
      [...this.paths].flatMap(([nodeId, path]) => (test(path) ? [nodeId] : [])).sort();
    const unreachable = idsWith(({ misses }) => misses >= MISSES.toRouteAround);
    const reported = idsWith(
      ({ misses, hasAnswered }) => misses >= (hasAnswered ? MISSES.toReport : MISSES.toReportNewPeer),
    );
    if (String(unreachable) === String([...this.view.unreachable]) && String(reported) === String(this.reported))
      return;
    this.view.unreachable = new Set(unreachable);
    this.reported = reported;
    this.onChange();
  }
}
