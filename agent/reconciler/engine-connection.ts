import { setMaxListeners } from 'node:events';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type {
  ContainerView,
  Engine,
  EngineFacts,
  EngineSession,
  EngineWatcher,
  NetworkView,
  Owner,
} from '../docker/engine.ts';

const RECONNECT_MS = 500;
/** A hung engine keeps its connections open, so only a ping reveals that it has stopped answering. */
const PING_EVERY_MS = 3000;

export interface EngineListener {
  /** A session was opened. The lists are everything of this node's that the engine has. */
  connected(session: EngineSession, containers: ContainerView[], networks: NetworkView[]): void;
  changed: EngineWatcher['changed'];
  neighbourChanged: EngineWatcher['neighbourChanged'];
  imageDeleted: EngineWatcher['imageDeleted'];
  described(facts: EngineFacts): void;
  lost(cause: string): void;
}

/** Keeps a session with the Docker engine open, and reconnects whenever the session is lost. */
export class EngineConnection {
  session: EngineSession | undefined;
  private attempt = new AbortController();
  private isDescribing = false;
  private isDescriptionDue = false;
  private cancelTimer: Cancel | undefined;
  private readonly engine: Engine;
  private readonly owner: Owner;
  private readonly clock: Clock;
  private readonly listener: EngineListener;

  constructor(parts: { engine: Engine; owner: Owner; clock: Clock }, listener: EngineListener) {
    this.engine = parts.engine;
    this.owner = parts.owner;
    this.clock = parts.clock;
    this.listener = listener;
  }

  async open(): Promise<void> {
    this.attempt = new AbortController();
    const { signal } = this.attempt;
    setMaxListeners(0, signal);
    const lost = (cause: string): void => {
      if (!signal.aborted) this.disconnect(cause);
    };
    try {
      const { changed, neighbourChanged, imageDeleted } = this.listener;
      const watcher = { changed, neighbourChanged, imageDeleted, reconfigured: () => void this.describe(), lost };
      const session = await this.engine.connect(this.owner, watcher, signal);
      const [containers, networks] = await Promise.all([session.listContainers(), session.listNetworks()]);
      if (signal.aborted) return;
      this.session = session;
      this.listener.connected(session, containers, networks);
      this.pingLater(session);
      if (this.isDescriptionDue) void this.describe();
    } catch (error) {
      lost(messageOf(error));
    }
  }

  /** Pings the engine, and ends the session if there is no answer. */
  async check(session: EngineSession, kind?: 'routine'): Promise<void> {
    if (this.session !== session) return;
    try {
      await session.ping(kind);
    } catch (error) {
      if (this.session === session) this.disconnect(messageOf(error));
    }
  }

  /** Reads the engine's facts again. Only one request runs at a time, so an old answer can't overwrite a newer one. */
  async describe(): Promise<void> {
    const { session } = this;
    this.isDescriptionDue = true;
    if (!session || this.isDescribing) return;
    this.isDescriptionDue = false;
    this.isDescribing = true;
    try {
      const facts = await session.describe();
      if (this.session === session) this.listener.described(facts);
    } catch {
      await this.check(session);
    }
    this.isDescribing = false;
    if (this.isDescriptionDue) void this.describe();
  }

  close(): void {
    this.session = undefined;
    this.cancelTimer?.();
    this.attempt.abort();
  }

  private pingLater(session: EngineSession): void {
    if (this.session !== session) return;
    const ping = (): void => void this.check(session, 'routine').then(() => this.pingLater(session));
    this.cancelTimer = this.clock.after(PING_EVERY_MS, ping, 'routine');
  }

  private disconnect(cause: string): void {
    this.close();
    this.cancelTimer = this.clock.after(RECONNECT_MS, () => void this.open());
    this.listener.lost(cause);
  }
}
