import type Docker from 'dockerode';
import { type Assignment, HELD_FOR_DATA } from '../../shared/model/task.ts';
import { isForerunner, isSystemPath, type Stranger } from '../../shared/volumes.ts';
import type { HostContext } from '../facilities/context.ts';
import { identityOf } from '../runtime/docker/labels.ts';
import { listContainers } from '../runtime/docker/lookups.ts';
import { EngineError } from '../runtime/engine.ts';
import { nameOf } from './engine-volumes.ts';

function writableMountsOf(info: Docker.ContainerInfo): Stranger[] {
  const labels = info.Labels ?? {};
  const stack = labels['com.docker.stack.namespace'];
  const project = labels['com.docker.compose.project'] ?? stack;
  const inSwarm = labels['com.docker.swarm.service.name']?.slice(stack ? stack.length + 1 : 0);
  const whose = { container: nameOf(info), project, service: labels['com.docker.compose.service'] ?? inSwarm };
  return (info.Mounts ?? [])
    .filter(({ RW }) => RW)
    .map(({ Name, Source, Destination }) => ({ ...whose, source: Name || Source, target: Destination }));
}

export async function listStrangers({ docker, owner }: HostContext): Promise<Stranger[]> {
  const running = await listContainers(docker(), { status: ['running', 'paused', 'restarting'] });
  return running.filter((info) => !identityOf(nameOf(info), info.Labels, owner)).flatMap(writableMountsOf);
}

/** Keeps a task from being the second writer beside the container that it takes over from. */
export async function awaitForerunners(context: HostContext, task: Assignment): Promise<void> {
  const written = (task.container.mounts ?? []).flatMap((mount) =>
    (mount.type === 'volume' || mount.type === 'bind') && mount.source && !mount.readOnly && !isSystemPath(mount.source)
      ? [{ source: mount.source, isPinned: task.pinned?.some(({ target }) => target === mount.target) === true }]
      : [],
  );
  if (written.length === 0) return;
  const shortName = task.service.slice(task.stack.length + 1);
  const rival = (await listStrangers(context)).find((stranger) =>
    written.some(
      ({ source, isPinned }) => source === stranger.source && isForerunner(stranger, task.stack, shortName, isPinned),
    ),
  );
  if (!rival) return;
  const who = `the container ${rival.container} on ${context.owner.nodeName}, which is not Berth's,`;
  const wayOut = 'it starts once that has stopped ("docker compose down" without -v, or "docker stack rm")';
  throw new EngineError('transient', `${HELD_FOR_DATA}: ${who} writes to ${rival.source}; ${wayOut}`);
}
