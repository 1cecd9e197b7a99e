import type { Credential } from '../../shared/api/token.ts';
import type { TaskReport } from '../../shared/model/task.ts';
import { usableAddresses } from '../../shared/util/address.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { Conversation, type ConversationParts, type Memory, type Refused } from './conversation.ts';
import { Dialler } from './dialler.ts';
import { type Dial, TurnedAway, type Wire } from './wire.ts';

const QUIET_HEARTBEATS = 2;
/** A manager may spend some seconds checking on another connection of this node before it answers `hello`. */
const WELCOME_TIMEOUT_MS = 10_000;
/** A wire that stays quiet this much longer is closed, so that what is sent on it doesn't pile up. */
const ABANDON_MS = 30_000;
const REFUSED_RETRY_MS = 2000;
const UNKNOWN_NODE_RETRY_MS = 10_000;

export interface LinkParts extends ConversationParts {
  dial: Dial;
  random(): number;
  /** Tried before the saved addresses. */
  preferred: string[];
  /** Tried after them. */
  fallback: string[];
  onSynced(): void;
  /** The link has given up for good. */
  onRefused(refusal: Refused): void;
}

/**
 * Keeps a conversation with a manager. After a short cut, TCP's back-off can keep a sound connection silent for longer
 * than the manager waits, so a quiet one is raced against a fresh one and whichever speaks first is kept.
 */
export class Link {
  private readonly parts: LinkParts;
  private readonly dialler: Dialler;
  private readonly memory: Memory = {};
  private conversation: Conversation | undefined;
  private cancelWatch: Cancel | undefined;
  /** It was quiet, and has not answered since. Each direction backs off by itself, so ours may still be stuck. */
  private isDoubted = false;
  /** Addresses that answered but were of no use, the latest last. Otherwise the first would win every dial. */
  private readonly shunned = new Set<string>();
  /** What has been logged since the last full set. */
  private readonly complaints = new Set<string>();

  constructor(parts: LinkParts) {
    this.parts = parts;
    this.dialler = new Dialler({
      ...parts,
      credential: () => this.credential(),
      onWire: (wire) => this.adopt(wire),
      onFailure: (error) => this.dialFailed(error),
    });
  }

  start(): void {
    this.dialler.start();
  }

  async stop(): Promise<void> {
    const { conversation } = this;
    this.forget();
    this.dialler.stop();
    await conversation?.sayGoodbye();
  }

  report(reports: TaskReport[]): void {
    this.conversation?.report(reports);
  }

  factsChanged(): void {
    this.conversation?.sendFactsIfChanged();
  }

  credential(): Credential {
    const { preferred, fallback, identity } = this.parts;
    const { managers, caHash, secret } = identity.current;
    const trusted = [...preferred, ...managers, ...fallback].filter((address) => !this.shunned.has(address));
    return { managers: usableAddresses([...trusted, ...this.shunned]), caHash, secret };
  }

  private adopt(wire: Wire): void {
    const previous = this.conversation;
    const { address } = wire;
    this.conversation = new Conversation(wire, this.parts, this.memory, {
      heard: (isAnswer) => {
        if (isAnswer) this.isDoubted = false;
        this.watch();
      },
      synced: () => this.synced(address),
      ended: (cause, isUnfit) => this.redial(address, `left the manager at ${address}: ${cause}`, isUnfit),
      refused: (refusal) => this.refused(address, refusal),
    });
    this.watch();
    this.conversation.begin();
    previous?.drop();
  }

  private watch(): void {
    const { clock } = this.parts;
    const { conversation } = this;
    if (!conversation) return;
    const { heartbeatMs, wire } = conversation;
    this.dialler.stop();
    this.cancelWatch?.();
    const quietMs = heartbeatMs ? heartbeatMs * (this.isDoubted ? 1 : QUIET_HEARTBEATS) : WELCOME_TIMEOUT_MS;
    this.cancelWatch = clock.after(quietMs, () => {
      this.isDoubted = true;
      if (!heartbeatMs) this.shun(wire.address);
      this.dialler.start();
      this.cancelWatch = clock.after(ABANDON_MS, () => {
        conversation.drop();
        this.redial(wire.address, `left the manager at ${wire.address}: it fell silent`, false);
      });
    });
  }

  private synced(address: string): void {
    this.shunned.clear();
    this.complaints.clear();
    this.parts.log.info({ manager: address }, 'connected to the manager');
    this.parts.onSynced();
  }

  private refused(address: string, refusal: Refused): void {
    if (!refusal.final && refusal.code !== 'removed') {
      this.redial(address, `the manager at ${address} refused this node for now: ${refusal.message}`, true);
      return;
    }
    this.forget();
    this.dialler.stop();
    this.parts.onRefused(refusal);
  }

  private redial(address: string, complaint: string, isUnfit: boolean): void {
    this.forget();
    this.complain(complaint);
    if (isUnfit) {
      this.shun(address);
      this.dialler.holdOff(REFUSED_RETRY_MS);
    }
    this.dialler.start();
  }

  private dialFailed(error: unknown): void {
    if (error instanceof TurnedAway) this.shun(error.address);
    if (!(error instanceof TurnedAway && error.status === 401)) {
      this.complain(messageOf(error));
      return;
    }
    this.complain(
      `the manager at ${error.address} doesn't know this node. Its containers are kept, and it keeps trying. ` +
        "To join as a new node, delete the agent's folder in the data directory and give --join",
    );
    this.dialler.holdOff(UNKNOWN_NODE_RETRY_MS);
  }

  private shun(address: string): void {
    this.shunned.delete(address);
    this.shunned.add(address);
  }

  private forget(): void {
    this.conversation = undefined;
    this.cancelWatch?.();
  }

  private complain(message: string): void {
    if (this.complaints.has(message)) return;
    if (this.complaints.size >= 100) this.complaints.clear();
    this.complaints.add(message);
    this.parts.log.warn({}, message);
  }
}
