import type { Readable } from 'node:stream';
import type Modem from 'docker-modem';
import { LAN_DRIVERS } from '../../shared/model/network.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { jsonLines } from '../../shared/util/streams.ts';
import { DockerApi } from './api.ts';
import { describe, greet } from './describe.ts';
import type { Engine, EngineWatcher, Owner } from './engine.ts';
import { isOwnedBy, type Labels, NAME_LABEL } from './labels.ts';
import { justAfter } from './log-lines.ts';
import { DockerSession } from './session.ts';

const EVENTS = ['create', 'start', 'die', 'destroy', 'health_status', 'pause', 'unpause', 'rename'];

interface EngineEvent {
  Type: string;
  Action: string;
  Actor: { ID: string; Attributes: Labels };
}

/** Those of all containers, since a task can share with one that isn't ours. */
async function follow(events: Readable, owner: Owner, watcher: EngineWatcher): Promise<void> {
  for await (const { Action, Actor } of jsonLines<EngineEvent>(events)) {
    const name = isOwnedBy(Actor.Attributes, owner) && Actor.Attributes[NAME_LABEL];
    if (name && /^[a-zA-Z0-9][\w.-]+$/.test(name)) watcher.changed(name, Action === 'create');
    watcher.neighbourChanged(Actor.ID);
  }
}

async function followSettings(events: Readable, watcher: EngineWatcher): Promise<void> {
  for await (const { Type, Actor } of jsonLines<EngineEvent>(events))
    if (Type !== 'network' || LAN_DRIVERS.includes(Actor.Attributes.type ?? '')) watcher.reconfigured();
}

/** The engine that `DOCKER_HOST` names, unless `options` names another. */
export function dockerEngine(clock: Clock, options: Modem.ConstructorOptions = {}): Engine {
  return {
    async connect(owner, watcher, signal) {
      const api = new DockerApi(options, clock, signal);
      const version = await greet(api);
      const { facts, time } = await describe(api, version, owner);
      // The engine answers before it subscribes. `since` replays what falls in between.
      const subscribe = (filters: object): Promise<Readable> =>
        api.stream({
          method: 'GET',
          path: '/events',
          query: { filters: JSON.stringify(filters), since: justAfter(time) },
        });
      const lost = (): void => watcher.lost('it closed the connection');
      follow(await subscribe({ type: ['container'], event: EVENTS }), owner, watcher).then(lost, lost);
      // A stream of its own, because the filter on events would drop these.
      followSettings(await subscribe({ type: ['plugin', 'daemon', 'network'] }), watcher).then(lost, lost);
      return new DockerSession(api, owner, { facts, version }, clock);
    },
  };
}
