// Connects to a real Docker engine, and passes its events on to the reconciler.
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

/** Takes the events of all containers, since a task can share namespaces or volumes with one that Berth didn't make. */
async function watchContainers(
  events: AsyncIterable<EngineEvent>,
  owner: Owner,
  watcher: EngineWatcher,
): Promise<void> {
  for await (const { Action, Actor } of events) {
    const name = isOwnedBy(Actor.Attributes, owner) && Actor.Attributes[NAME_LABEL];
    if (name && /^[a-zA-Z0-9][\w.-]+$/.test(name)) watcher.changed(name, Action === 'create');
    watcher.neighbourChanged(Actor.ID);
  }
}

/** Takes deleted images, and the events that change the node's fingerprint: plugins, a reload and LAN networks. */
async function watchOthers(events: AsyncIterable<EngineEvent>, watcher: EngineWatcher): Promise<void> {
  for await (const { Type, Action, Actor } of events) {
    if (Type === 'image' && Action === 'delete') watcher.imageDeleted();
    if (Type === 'network' ? LAN_DRIVERS.includes(Actor.Attributes.type ?? '') : Type !== 'image')
      watcher.reconfigured();
  }
}

/** The engine that `DOCKER_HOST` names, unless `options` names another. */
export function dockerEngine(clock: Clock, options: Modem.ConstructorOptions = {}): Engine {
  return {
    async connect(owner, watcher, signal) {
      const api = new DockerClient(options, clock, signal);
      const version = await api.negotiateVersion();
      const { facts, time } = await describe(api, version, owner);
      // The engine answers a request for events before it has subscribed. `since` replays what happens in between.
      const since = justAfter(time);
      const lost = (): void => watcher.lost('it closed the connection');
      watchContainers(await api.events({ type: ['container'], event: EVENTS }, since), owner, watcher).then(lost, lost);
      // These need a second stream, because the first one's filter on `event` would drop them.
      watchOthers(await api.events({ type: ['plugin', 'daemon', 'network', 'image'] }, since), watcher).then(
        lost,
        lost,
      );
      return new DockerSession(api, owner, { facts, version }, clock);
    },
  };
}
