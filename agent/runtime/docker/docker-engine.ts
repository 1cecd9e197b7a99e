import type { Readable } from 'node:stream';
import type Docker from 'dockerode';
import type { Clock } from '../../../shared/clock.ts';
import type { Engine, EngineWatcher } from '../engine.ts';
import { DockerApi } from './api.ts';
import { describe, greet } from './describe.ts';
import { type Labels, NAME_LABEL, ownerFilter } from './labels.ts';
import { justAfter } from './log-lines.ts';
import { jsonLines } from './pull.ts';
import { DockerSession } from './session.ts';

const EVENTS = ['create', 'start', 'die', 'destroy', 'health_status', 'pause', 'unpause', 'rename'];

async function follow(events: Readable, watcher: EngineWatcher): Promise<void> {
  for await (const { Action, Actor } of jsonLines<{ Action: string; Actor: { Attributes: Labels } }>(events)) {
    const name = Actor.Attributes[NAME_LABEL];
    if (name && /^[a-zA-Z0-9][\w.-]+$/.test(name)) watcher.changed(name, Action === 'create');
  }
}

async function followSettings(events: Readable, watcher: EngineWatcher): Promise<void> {
  for await (const _event of jsonLines(events)) watcher.reconfigured();
}

/** The engine that `DOCKER_HOST` names, unless `options` names another. */
export function dockerEngine(clock: Clock, options: Docker.DockerOptions = {}): Engine {
  return {
    async connect(owner, watcher, signal) {
      const api = new DockerApi(options, clock, signal);
      const version = await greet(api);
      const { facts, time } = await describe(api, version);
      // The engine answers before it subscribes. `since` replays what falls in between.
      const subscribe = (filters: object): Promise<Readable> =>
        api.stream({
          method: 'GET',
          path: '/events',
          query: { filters: JSON.stringify(filters), since: justAfter(time) },
        });
      const lost = (): void => watcher.lost('it closed the connection');
      follow(await subscribe({ type: ['container'], event: EVENTS, label: ownerFilter(owner) }), watcher).then(
        lost,
        lost,
      );
      // A stream of its own, because the filter on labels would drop these.
      followSettings(await subscribe({ type: ['plugin', 'daemon'] }), watcher).then(lost, lost);
      return new DockerSession(api, owner, { facts, version }, clock);
    },
  };
}
