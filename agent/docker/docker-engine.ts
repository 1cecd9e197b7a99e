import type Modem from 'docker-modem';
import { LAN_DRIVERS } from '../../shared/model/network.ts';
import type { Clock } from '../../shared/util/clock.ts';

import { DockerClient, type EngineEvent } from './client.ts';
import type { Engine, EngineWatcher, Owner } from './engine.ts';
import { describe } from './facts.ts';
import { isOwnedBy, NAME_LABEL } from './labels.ts';
import { justAfter } from './output.ts';
import { DockerSession } from './session.ts';

const EVENTS = ['create', 'start', 'die', 'destroy', 'health_status', 'pause', 'unpause', 'rename'];

/** Those of all containers, since a task can share with one that isn't ours. */
async function follow(events: AsyncIterable<EngineEvent>, owner: Owner, watcher: EngineWatcher): Promise<void> {
  for await (const { Action, Actor } of events) {
    const name = isOwnedBy(Actor.Attributes, owner) && Actor.Attributes[NAME_LABEL];
    if (name && /^[a-zA-Z0-9][\w.-]+$/.test(name)) watcher.changed(name, Action === 'create');
    watcher.neighbourChanged(Actor.ID);
  }
}

async function followSettings(events: AsyncIterable<EngineEvent>, watcher: EngineWatcher): Promise<void> {
  for await (const { Type, Actor } of events)
    if (Type !== 'network' || LAN_DRIVERS.includes(Actor.Attributes.type ?? '')) watcher.reconfigured();
}

/** The engine that `DOCKER_HOST` names, unless `options` names another. */
export function dockerEngine(clock: Clock, options: Modem.ConstructorOptions = {}): Engine {
  return {
    async connect(owner, watcher, signal) {
      const api = new DockerClient(options, clock, signal);
      const version = await api.negotiateVersion();
      const { facts, time } = await describe(api, version, owner);
      // The engine answers before it subscribes. `since` replays what falls in between.
      const since = justAfter(time);
      const lost = (): void => watcher.lost('it closed the connection');
      follow(await api.events({ type: ['container'], event: EVENTS }, since), owner, watcher).then(lost, lost);
      // A stream of its own, because the filter on events would drop these.
      followSettings(await api.events({ type: ['plugin', 'daemon', 'network'] }, since), watcher).then(lost, lost);
      return new DockerSession(api, owner, { facts, version }, clock);
    },
  };
}
