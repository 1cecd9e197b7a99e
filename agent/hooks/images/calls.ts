// Answers the manager's calls about this engine's images. A deploy uses them to keep a service on the image that last
// wrote its data.
import type Docker from 'dockerode';
import { fullName, isSameRepository, referenceOf, withTag } from '../../../shared/model/image-reference.ts';
import { formatPlatform, normalPlatform } from '../../../shared/model/platform.ts';
import {
  FIND_PREVIOUS_IMAGES,
  INSPECT_IMAGE,
  MAX_LISTED,
  type NodeImage,
  type PreviousImages,
  type ServiceQuery,
  UPLOAD_IMAGE,
} from '../../../shared/protocol/images.ts';
import type { DockerClient } from '../../docker/client.ts';
import { isOwnedBy } from '../../docker/labels.ts';
import { isRunning } from '../../docker/views.ts';
import type { HostContext } from '../context.ts';
import { type Handler, handle } from '../task-hook.ts';
import { listImages } from './engine-images.ts';

const SWARM_STACK_LABEL = 'com.docker.stack.namespace';

/** An image's id and platform, and its digests in one repository. */
async function describe(api: DockerClient, nameOrId: string, repository: string): Promise<NodeImage | undefined> {
  const found = await api.inspectImage(nameOrId);
  if (!found) return undefined;
  const names = (found.RepoDigests ?? []).filter((name) => isSameRepository(name, repository));
  return {
    id: found.Id,
    platform: formatPlatform(normalPlatform({ os: found.Os, arch: found.Architecture, variant: found.Variant })),
    digests: names.flatMap((name) => referenceOf(name)?.version ?? []).slice(0, MAX_LISTED),
  };
}

/** Whether Compose, Swarm or an earlier Berth cluster made the container for this service, or it writes the service's data. */
function belongsTo({ Labels, Mounts }: Docker.ContainerInfo, stack: string, { name, data }: ServiceQuery): boolean {
  const labels = Labels ?? {};
  if (labels['com.docker.compose.oneoff'] === 'True') return false;
  return (
    (labels['com.docker.compose.project'] === stack && labels['com.docker.compose.service'] === name) ||
    (labels['com.docker.swarm.service.name'] ?? labels['berth.service']) === `${stack}_${name}` ||
    (Mounts ?? []).some(({ RW, Name, Source }) => RW && data.includes(Name || Source))
  );
}

/** The candidate that was created from the image `name`: one that is running if any is, and otherwise the newest. */
async function previousContainer(
  api: DockerClient,
  candidates: Docker.ContainerInfo[],
  name: string,
): Promise<PreviousImages['container']> {
  for (const info of candidates.sort((a, b) => Number(isRunning(b)) - Number(isRunning(a)) || b.Created - a.Created)) {
    // Inspect, because the list shows an id in place of the name once the tag has moved. Swarm and Berth add a digest
    // to the name.
    const [createdFrom = ''] = (await api.inspectContainer(info.Id))?.Config.Image.split('@') ?? [];
    const image = fullName(createdFrom) === fullName(name) && (await describe(api, info.ImageID, name));
    if (image) return { image, isRunning: isRunning(info), createdAtMs: info.Created * 1000 };
  }
  return undefined;
}

/** The images that Swarm may have run on the service's volumes. Swarm pulls by digest, so they have no tag. */
async function pulledBySwarm(api: DockerClient, stack: string, { image, data }: ServiceQuery): Promise<NodeImage[]> {
  const volumes = await api.listVolumes({ label: [`${SWARM_STACK_LABEL}=${stack}`] });
  if (!volumes.some(({ Name }) => data.includes(Name))) return [];
  const untagged = (await listImages(api)).filter(({ names }) => {
    const own = names.filter((name) => isSameRepository(name, image));
    return own.length > 0 && own.every((name) => name.includes('@'));
  });
  const found = await Promise.all(untagged.slice(0, MAX_LISTED).map(({ id }) => describe(api, id, image)));
  return found.filter((each) => each !== undefined);
}

/** Tells the manager which images this engine has run, and uploads an image that no registry has. */
export function imageHandlers({ docker, owner, manager }: HostContext): Handler[] {
  return [
    handle(FIND_PREVIOUS_IMAGES, async ({ stack, services }) => {
      const api = docker();
      const foreign = (await api.listContainers()).filter(({ Labels }) => !isOwnedBy(Labels, owner));
      const answers: PreviousImages[] = [];
      for (const service of services) {
        const { image, data } = service;
        const candidates = foreign.filter((info) => belongsTo(info, stack, service));
        answers.push({
          container: await previousContainer(api, candidates, image),
          tagged: await describe(api, withTag(image), image),
          untagged: data.length > 0 ? await pulledBySwarm(api, stack, service) : [],
        });
      }
      return answers;
    }),
    handle(INSPECT_IMAGE, async ({ image, containerId }) => {
      const nameOrId = containerId ? (await docker().inspectContainer(containerId))?.Image : image;
      return { found: nameOrId ? await describe(docker(), nameOrId, image) : undefined };
    }),
    handle(UPLOAD_IMAGE, async ({ id }, signal) => {
      // There is no deadline, because an engine may copy the whole image before it answers.
      const archive = await docker().saveImage(id, { signal, timeoutMs: Infinity });
      try {
        (await manager().open('PUT', `/v1/node/images/${id}`, archive, signal)).resume();
      } finally {
        archive.destroy();
      }
      return {};
    }),
  ];
}
