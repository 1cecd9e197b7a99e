import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { EngineError } from '../../../agent/docker/engine.ts';
import type { HostContext } from '../../../agent/hooks/context.ts';
import { openVolumes } from '../../../agent/hooks/volumes/index.ts';
import { transferPath } from '../../../shared/protocol/volumes.ts';
import { FakeDockerApi, type VolumeListener } from '../fakes/docker-api.ts';
import type { FakeSession } from '../fakes/engine.ts';
import type { Storage } from '../fakes/storage.ts';
import type { HostParts } from '../host.ts';
import type { ApiClient } from './api.ts';

const FLUSH_MS = 200;

/**
 * Gives a function that opens the real volume hook on one host's fake engine and disks. It is called at each start of
 * the host's agent.
 */
export function volumeOpener(
  storage: Storage,
  listener: VolumeListener,
  api: ApiClient,
): NonNullable<HostParts['openVolumes']> {
  let docker: FakeDockerApi | undefined;
  return (host, agent, { session, ...member }) => {
    const { clock } = agent;
    const engineApi = docker ?? new FakeDockerApi(host.engine, storage, listener);
    docker = engineApi;

    /** Stands in for the agent's HTTP request that uploads or downloads a moving volume. */
    async function open(method: string, path: string, body: Readable | undefined): Promise<Readable> {
      await clock.sleep(host.cable.latencyMs());
      if (host.cable.isCut) throw new Error('no answer from the manager');
      const request = { params: { id: path.split('/').at(-1) }, node: { id: member.nodeId }, raw: body };
      const raw = Object.assign(new PassThrough(), { writeHead: () => undefined });
      await api(`${method} ${transferPath(':id')}`, request, { hijack: () => undefined, raw });
      return body ? Readable.from([]) : raw;
    }

    const context = {
      ...agent,
      ...member,
      docker() {
        const current = session() as FakeSession | undefined;
        if (!current) throw new EngineError('transient', "the Docker engine can't be reached");
        return engineApi.client(current.call);
      },
      manager: () => ({ open }),
    } as unknown as HostContext;
    return openVolumes(context, storage.client(clock), {
      digestOf: async (archive) => ({ tree: await text(archive), extras: '' }),
      flush: () => clock.sleep(FLUSH_MS),
    });
  };
}
