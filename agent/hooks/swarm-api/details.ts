import { type ContainerDetails, DETAIL_LIMITS } from '../../../shared/model/container-details.ts';
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import { type ContainerView, isAlive, type RawDetails } from '../../docker/engine.ts';

/**
 * The labels that come from the image. Over the size limit the longest are dropped: those are descriptions and
 * licences, not a proxy's settings.
 */
function imageLabelsOf(all: RawDetails['labels'], task: Assignment): ContainerDetails['labels'] {
  const sizeOf = ([name, value]: [string, string]): number => name.length + value.length;
  let total = 0;
  const labels = all
    .filter(([name]) => !Object.hasOwn(task.container.labels ?? {}, name))
    .sort((a, b) => sizeOf(a) - sizeOf(b))
    .filter((label) => {
      total += sizeOf(label);
      return total <= DETAIL_LIMITS.labelCharacters;
    });
  return labels.length > 0 ? Object.fromEntries(labels) : undefined;
}

export function detailsOf(raw: RawDetails, task: Assignment): ContainerDetails {
  const exposed = raw.exposed
    .filter((port) => /^\d{1,5}\/\w{3,4}$/.test(port))
    .sort((a, b) => Number.parseInt(a, 10) - Number.parseInt(b, 10))
    .slice(0, DETAIL_LIMITS.exposedPorts);
  const addresses = raw.addresses
    .filter(({ address }) => address !== task.network?.address)
    .slice(0, DETAIL_LIMITS.networks);
  return {
    imageId: raw.imageId,
    labels: imageLabelsOf(raw.labels, task),
    exposed: exposed.length > 0 ? exposed : undefined,
    addresses: addresses.length > 0 ? addresses : undefined,
  };
}

/** Adds to each task's report what the Swarm API shows of its container, as of the last time that it was running. */
export class DetailReporter {
  /** By task id. */
  private readonly known = new Map<string, { raw: RawDetails; details: ContainerDetails }>();

  assigned(tasks: Assignment[]): void {
    const ids = new Set(tasks.map(({ id }) => id));
    for (const id of this.known.keys()) if (!ids.has(id)) this.known.delete(id);
  }

  amend(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport {
    const raw = isAlive(container) ? container?.details : undefined;
    if (raw && raw !== this.known.get(task.id)?.raw) this.known.set(task.id, { raw, details: detailsOf(raw, task) });
    const details = this.known.get(task.id)?.details;
    return details ? { ...report, details: raw ? { ...details, health: container?.health } : details } : report;
  }
}
