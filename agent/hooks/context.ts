import type { Credential } from '../../shared/api/token.ts';
import type { ManagerClient } from '../../shared/client/client.ts';
import type { SelfUpgrade } from '../../shared/protocol/upgrade.ts';
import type { Clock } from '../../shared/util/clock.ts';
import type { Log } from '../../shared/util/log.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { DockerClient } from '../docker/client.ts';
import type { EngineSession, Owner } from '../docker/engine.ts';
import type { SavedState } from '../util/saved-state.ts';

/** What the agent gives each task hook when it opens it. */
export interface HostContext {
  owner: Owner;
  nodeId: string;
  /** The agent's folder in the data directory. `state` reads and writes files there. */
  folder: string;
  state: SavedState;
  clock: Clock;
  log: Log;
  config(): AgentConfig;
  /** Why the config file can't be used, while its last valid contents stay in force. */
  configFault?(): string | undefined;
  selfUpgrade?: SelfUpgrade | undefined;
  /** Throws a transient EngineError while the engine can't be reached. */
  docker(): DockerClient;
  /** A client that uses the node's own credential. */
  manager(): ManagerClient;
  credential(): Credential;
  /** Undefined while the engine can't be reached. */
  session(): EngineSession | undefined;
  /** Tells the agent that a hook's `fingerprint` has changed. */
  factsChanged(): void;
  /** Tells the agent that a hook's `amend` would now give something else. */
  reportsChanged(): void;
}
