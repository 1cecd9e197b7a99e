import type { Credential } from '../../shared/api/token.ts';
import type { TaskReport } from '../../shared/model/task.ts';
import { usableAddresses } from '../../shared/util/address.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { Reconnector } from './reconnector.ts';
import { type CarriedState, ManagerSession, type Refused, type SessionParts } from './session.ts';
import { type Dial, HandshakeRefused, type Wire } from './wire.ts';

const SILENT_HEARTBEATS = 2;
/** Before it answers `hello`, a manager may spend several seconds checking on another connection from this node. */
const WELCOME_TIMEOUT_MS = 10_000;
/** A transport that stays silent for this much longer is closed, so that unsent messages don't pile up in it. */
const ABANDON_MS = 30_000;
const REFUSED_RETRY_MS = 2000;
const UNKNOWN_NODE_RETRY_MS = 10_000;

export interface LinkParts extends SessionParts {
  dial: Dial;
  random(): number;
  /** Manager addresses to try before the saved ones. */
  preferred: string[];
  /** Manager addresses to try after the saved ones. */
  fallback: string[];
  onSynced(): void;
  /** The node was refused for good, and no further attempt will be made. */
  onRefused(refusal: Refused): void;
}

/**
 * Keeps the agent connected to a manager, and replaces the session whenever it ends or falls silent.
 *
 * After a short network outage, TCP's back-off can keep a working connection silent for longer than the manager waits.
 * So a silent connection is raced against a new one, and whichever responds first is kept.
 */
export class Link {
  private readonly parts: LinkParts;
  private readonly reconnector: Reconnector;
  private readonly carried: CarriedState = {};
  private session: ManagerSession | undefined;
  private cancelWatch: Cancel | undefined;
  /**
   * The session fell silent and no heartbeat has been answered since. TCP backs off in each direction separately, so
   * the agent's messages may still be stuck although the manager's arrive.
   */
  private wasSilent = false;
  /**
   * Addresses that answered but could not be used, most recent last. They are tried last, or they would win every dial.
   */
  private readonly demoted = new Set<string>();
  /** The warnings logged since the last full set, so that each is logged only once. */
  private readonly warnings = new Set<string>();

  constructor(parts: LinkParts) {
    this.parts = parts;
    this.reconnector = new Reconnector({
      ...parts,
      credential: () => this.credential(),
      onConnected: (transport) => this.startSession(transport),
      onFailure: (error) => this.dialFailed(error),
    });
  }

  start(): void {
    this.reconnector.start();
  }

  async stop(): Promise<void> {
    const { session } = this;
    this.forgetSession();
    this.reconnector.stop();
    await session?.sayGoodbye();
  }

  report(reports: TaskReport[]): void {
    this.session?.report(reports);
  }

  factsChanged(): void {
    this.session?.sendFactsIfChanged();
  }

  credential(): Credential {
    const { preferred, fallback, identity } = this.parts;
    const { managers, caHash, secret } = identity.current;
    const trusted = [...preferred, ...managers, ...fallback].filter((address) => !this.demoted.has(address));
    return { managers: usableAddresses([...trusted, ...this.demoted]), caHash, secret };
  }

  private startSession(transport: Wire): void {
    const previous = this.session;
    const { address } = transport;
    this.session = new ManagerSession(transport, this.parts, this.carried, {
      heard: (isAnswer) => {
        if (isAnswer) this.wasSilent = false;
        this.watchForSilence();
      },
      synced: () => this.synced(address),
      ended: (cause, isUnfit) => this.redial(address, `left the manager at ${address}: ${cause}`, isUnfit),
      refused: (refusal) => this.refused(address, refusal),
    });
    this.watchForSilence();
    this.session.begin();
    previous?.drop();
  }

  /** Restarts the timer that dials a second connection if the session falls silent. */
  private watchForSilence(): void {
    const { clock } = this.parts;
    const { session } = this;
    if (!session) return;
    const { heartbeatMs, transport } = session;
    this.reconnector.stop();
    this.cancelWatch?.();
    const silenceMs = heartbeatMs ? heartbeatMs * (this.wasSilent ? 1 : SILENT_HEARTBEATS) : WELCOME_TIMEOUT_MS;
    this.cancelWatch = clock.after(silenceMs, () => {
      this.wasSilent = true;
      if (!heartbeatMs) this.demote(transport.address);
      this.reconnector.start();
      this.cancelWatch = clock.after(ABANDON_MS, () => {
        session.drop();
        this.redial(transport.address, `left the manager at ${transport.address}: it fell silent`, false);
      });
    });
  }

  private synced(address: string): void {
    this.demoted.clear();
    this.warnings.clear();
    this.parts.log.info({ manager: address }, 'connected to the manager');
    this.parts.onSynced();
  }

  private refused(address: string, refusal: Refused): void {
    if (!refusal.final && refusal.code !== 'removed') {
      this.redial(address, `the manager at ${address} refused this node for now: ${refusal.message}`, true);
      return;
    }
    this.forgetSession();
    this.reconnector.stop();
    this.parts.onRefused(refusal);
  }

  private redial(address: string, warning: string, isUnfit: boolean): void {
    this.forgetSession();
    this.warnOnce(warning);
    if (isUnfit) {
      this.demote(address);
      this.reconnector.holdOff(REFUSED_RETRY_MS);
    }
    this.reconnector.start();
  }

  private dialFailed(error: unknown): void {
    if (error instanceof HandshakeRefused) this.demote(error.address);
    if (!(error instanceof HandshakeRefused && error.status === 401)) {
      this.warnOnce(messageOf(error));
      return;
    }
    this.warnOnce(
      `the manager at ${error.address} doesn't know this node. Its containers are kept, and it keeps trying. ` +
        'To join as a new node, run "berth uninstall" here, which keeps the volumes, and join again',
    );
    this.reconnector.holdOff(UNKNOWN_NODE_RETRY_MS);
  }

  private demote(address: string): void {
    this.demoted.delete(address);
    this.demoted.add(address);
  }

  private forgetSession(): void {
    this.session = undefined;
    this.cancelWatch?.();
  }

  private warnOnce(message: string): void {
    if (this.warnings.has(message)) return;
    if (this.warnings.size >= 100) this.warnings.clear();
    this.warnings.add(message);
    this.parts.log.warn({}, message);
  }
}
