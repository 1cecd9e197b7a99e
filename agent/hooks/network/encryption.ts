// The node's WireGuard key, and which of its links are encrypted.
import type { NetworkFact } from '../../../shared/model/network.ts';
import type { NetworkSettings, Peer } from '../../../shared/protocol/network.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import type { HostContext } from '../context.ts';
import { encryptionFinding, obstacleIn } from './checks.ts';
import { type KeyPair, newKey, readKey, WireGuard } from './kernel/wireguard.ts';
import { wireguardAddressOf } from './layout.ts';

const KEY_FILE = 'wireguard.key';

type KeyContext = Pick<HostContext, 'state' | 'log' | 'nodeId'>;

/**
 * A key that is lost or damaged is simply replaced, since the manager passes the new public key on to the peers. So is
 * another node's, which a cloned machine brings along.
 */
async function loadKeys({ state, log, nodeId }: KeyContext): Promise<KeyPair> {
  const heading = `The WireGuard key of the node ${nodeId}\n`;
  const text = await state.read(KEY_FILE).catch(() => undefined);
  const saved = text?.startsWith(heading) ? readKey(text) : undefined;
  if (saved) return saved;
  const { pem, keys } = newKey();
  await state
    .write(KEY_FILE, heading + pem)
    .catch((error: unknown) => log.warn({}, `can't save ${KEY_FILE}: ${messageOf(error)}`));
  return keys;
}

export class Encryption {
  readonly device = new WireGuard();
  /** What the host lacks to encrypt, with the remedy. */
  obstacle: string | undefined;
  /** The peers to which the tunnel sends plain packets. Undefined unless encryption is `preferred`. */
  plainPeers: Peer[] | undefined;
  private readonly context: KeyContext;
  private keys: KeyPair | undefined;

  constructor(context: KeyContext) {
    this.context = context;
  }

  /** Whether a link could be encrypted, and only waits for its first handshake. */
  get awaitsHandshake(): boolean {
    return !this.obstacle && this.plainPeers?.some(({ publicKey }) => publicKey) === true;
  }

  /** Loads the key, and checks whether the host can encrypt. */
  async check(): Promise<void> {
    this.keys ??= await loadKeys(this.context);
    this.obstacle = obstacleIn([await encryptionFinding()]);
  }

  fact(): Pick<NetworkFact, 'publicKey' | 'encryptionObstacle'> {
    return this.obstacle ? { encryptionObstacle: this.obstacle } : { publicKey: this.keys?.publicKey };
  }

  /**
   * Brings WireGuard up to date. Returns the address to which the tunnel is to send, by each peer's subnet. Where
   * encryption is required, that is the peer's WireGuard address even if nothing leads there, and never its own.
   */
  async update(settings: NetworkSettings, peers: Peer[], isThorough: boolean): Promise<Map<string, string>> {
    const { encryption } = settings;
    if (encryption && this.keys && !this.obstacle) await this.device.update(settings, this.keys, peers, isThorough);
    else await this.device.remove();
    const isPlain = (peer: Peer): boolean => encryption !== 'required' && !this.device.hasHandshake(peer);
    this.plainPeers = encryption === 'preferred' ? peers.filter(isPlain) : undefined;
    return new Map(peers.map((peer) => [peer.subnet, isPlain(peer) ? peer.address : wireguardAddressOf(peer.subnet)]));
  }

  async removeKey(): Promise<void> {
    await this.context.state.remove(KEY_FILE);
  }
}
