import { addAbortSignal, PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { EngineError } from '../../../agent/docker/engine.ts';
import type { HostContext } from '../../../agent/hooks/context.ts';
import { openLeases } from '../../../agent/hooks/leases/index.ts';
import { handle } from '../../../agent/hooks/task-hook.ts';
import { openVolumes } from '../../../agent/hooks/volumes/index.ts';
import { KEEP_IMAGES } from '../../../shared/protocol/standby.ts';
import { transferPath } from '../../../shared/protocol/volumes.ts';
import type { Dice } from '../dice.ts';
import { FakeDockerApi, type VolumeListener } from '../fakes/docker-api.ts';
import type { FakeSession } from '../fakes/engine.ts';
import { type FolderListener, fakeFiles } from '../fakes/files.ts';
import type { Storage } from '../fakes/storage.ts';
import type { HostParts } from '../host.ts';
import type { DataCluster } from './cluster.ts';

const FLUSH_MS = 200;

/**
 * Gives a function that opens the real hooks for volumes and leases on one host's fake engine and disks. It is called at
 * each start of the host's agent.
 */
export function hookOpener(
  { api, leaseHosts }: DataCluster,
  storage: Storage,
  listener: VolumeListener & FolderListener,
  dice: Dice,
): NonNullable<HostParts['openHooks']> {
  let docker: FakeDockerApi | undefined;
  return async (host, agent, { session, ...member }) => {
    const { clock } = agent;
    const engineApi = docker ?? new FakeDockerApi(host.engine, storage, listener);
    docker = engineApi;

    /** Stands in for the agent's HTTP request that uploads or downloads a moving volume or a pass. */
    async function open(
      method: string,
      path: string,
      body: Readable | undefined,
      signal: AbortSignal,
    ): Promise<Readable> {
      await clock.sleep(host.cable.latencyMs());
      if (host.cable.isCut) throw new Error('no answer from the manager');
      const request = { params: { id: path.split('/').at(-1) }, node: { id: member.nodeId }, raw: body };
      const raw = Object.assign(new PassThrough(), { writeHead: () => undefined });
      const answered = api(`${method} ${transferPath(':id')}`, request, { hijack: () => undefined, raw });
      if (body) return answered.then(() => Readable.from([]));
      answered.catch((error: Error) => raw.destroy(error));
      return addAbortSignal(signal, raw).on('error', () => undefined);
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
      config: () => ({}),
    } as unknown as HostContext;
    const tools = {
      digestOf: async (archive: Readable) => ({ tree: await text(archive), extras: '' }),
      flush: () => clock.sleep(FLUSH_MS),
    };
    return [
      await openVolumes(context, storage.client(clock), tools, fakeFiles({ host, storage, dice, listener }, clock)),
      await openLeases(context, leaseHosts.get(host.name)?.toolsFor(clock, member)),
      { handlers: [handle(KEEP_IMAGES, async () => ({}))] },
    ];
  };
}
