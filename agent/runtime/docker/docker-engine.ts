import type { Readable } from 'node:stream';
import type Docker from 'dockerode';
import type { Clock } from '../../../shared/clock.ts';
import type { Engine, EngineWatcher } from '../engine.ts';
import { chooseApiVersion, DockerApi } from './api.ts';
import { type Labels, NAME_LABEL, ownerFilter } from './labels.ts';
import { justAfter } from './log-lines.ts';
import { jsonLines } from './pull.ts';
import { DockerSession, PING_TIMEOUT_MS } from './session.ts';

const EVENTS = ['create', 'start', 'die', 'destroy', 'health_status', 'pause', 'unpause', 'rename'];

async function follow(events: Readable, watcher: EngineWatcher): Promise<void> {
  for await (const { Action, Actor } of jsonLines<{ Action: string; Actor: { Attributes: Labels } }>(events)) {
    const name = Actor.Attributes[NAME_LABEL];
    if (name && /^[a-zA-Z0-9][\w.-]+$/.test(name)) watcher.changed(name, Action === 'create');
  }
}

function labelsOf(pairs: string[] | null): Labels {
  return Object.fromEntries((pairs ?? []).map((pair) => [pair.split('=')[0], pair.replace(/^[^=]*=?/, '')]));
}

/** The engine that `DOCKER_HOST` names, unless `options` names another. */
export function dockerEngine(clock: Clock, options: Docker.DockerOptions = {}): Engine {
  return {
    async connect(owner, watcher, signal) {
      const api = new DockerApi(options, clock, signal);
      const version = await api.call<Docker.DockerVersion>({
        method: 'GET',
        path: '/version',
        timeoutMs: PING_TIMEOUT_MS,
      });
      api.version = chooseApiVersion(version);
      const info = await api.call<{ SystemTime: string; Labels: string[] | null }>({ method: 'GET', path: '/info' });
      const filters = JSON.stringify({ type: ['container'], event: EVENTS, label: ownerFilter(owner) });
      // The engine answers before it subscribes. `since` replays what falls in between.
      const query = { filters, since: justAfter(info.SystemTime) };
      const lost = (): void => watcher.lost('it closed the connection');
      follow(await api.stream({ method: 'GET', path: '/events', query }), watcher).then(lost, lost);
      const facts = { version: version.Version, os: version.Os, arch: version.Arch, labels: labelsOf(info.Labels) };
      return new DockerSession(api, owner, facts, clock);
    },
  };
}
