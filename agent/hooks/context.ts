import type { ManagerClient } from '../../shared/client/client.ts';
import type { Clock } from '../../shared/util/clock.ts';
import type { Log } from '../../shared/util/log.ts';
import type { AgentConfig } from '../config/schema.ts';
import type { DockerClient } from '../docker/client.ts';
import type { Owner } from '../docker/engine.ts';
import type { SavedState } from '../util/saved-state.ts';

/** What a facility is opened with. */
export interface HostContext {
  owner: Owner;
  nodeId: string;
  /** The agent's own, in the data directory. `state` writes there. */
  folder: string;
  state: SavedState;
  clock: Clock;
  log: Log;
  config(): AgentConfig;
  /** Throws a transient EngineError while the engine can't be reached. */
  docker(): DockerClient;
  /** With the node's own credential. */
  manager(): ManagerClient;
  factsChanged(): void;
  /** A facility's `amend` has something new to say. */
  reportsChanged(): void;
}
