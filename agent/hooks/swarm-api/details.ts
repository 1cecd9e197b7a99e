import type Docker from 'dockerode';
import { type ContainerDetails, DETAIL_LIMITS } from '../../../shared/model/container-details.ts';
import type { Assignment, TaskReport } from '../../../shared/model/task.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { type ContainerView, isAlive } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';

const RETRY_MS = 1000;
/** The manager already knows these labels from the task. */
const OWN_LABEL = /^(berth|com\.docker\.compose)\./;

type Parts = Pick<HostContext, 'docker' | 'clock' | 'log' | 'reportsChanged'>;

/** The inspection of one run of a container. */
interface Inspection {
  run: string;
  isPending: boolean;
  details: ContainerDetails | undefined;
  cancelRetry?: Cancel;
}

/**
 * The labels that come from the image. Over the size limit the longest are dropped: those are descriptions and
 * licences, not a proxy's settings.
 */
function imageLabelsOf(all: Record<string, string>, task: Assignment): ContainerDetails['labels'] {
  const sizeOf = ([name, value]: [string, string]): number => name.length + value.length;
  let total = 0;
  const labels = Object.entries(all)
    .filter(([name]) => !OWN_LABEL.test(name) && !Object.hasOwn(task.container.labels ?? {}, name))
    .sort((a, b) => sizeOf(a) - sizeOf(b))
    .filter((label) => {
      total += sizeOf(label);
      return total <= DETAIL_LIMITS.labelCharacters;
    });
  return labels.length > 0 ? Object.fromEntries(labels) : undefined;
}

/** Each field is copied by name, so the container's environment, command and health check output stay on the node. */
export function detailsOf(
  { Image, Config, NetworkSettings }: Docker.ContainerInspectInfo,
  task: Assignment,
): ContainerDetails {
  const exposed = Object.keys(Config.ExposedPorts ?? {})
    .filter((port) => /^\d{1,5}\/\w{3,4}$/.test(port))
    .sort((a, b) => Number.parseInt(a, 10) - Number.parseInt(b, 10))
    .slice(0, DETAIL_LIMITS.exposedPorts);
  const addresses = Object.entries(NetworkSettings.Networks ?? {})
    .filter(([, { IPAddress }]) => IPAddress && IPAddress !== task.network?.address)
    .map(([network, { IPAddress, IPPrefixLen }]) => ({ network, address: IPAddress, prefix: IPPrefixLen }))
    .slice(0, DETAIL_LIMITS.networks);
  return {
    imageId: Image,
    labels: imageLabelsOf(Config.Labels ?? {}, task),
    exposed: exposed.length > 0 ? exposed : undefined,
    addresses: addresses.length > 0 ? addresses : undefined,
  };
}

/** Adds to each task's report what the Swarm API shows of its container. It inspects a container once for each start. */
export class DetailReporter {
  private readonly parts: Parts;
  /** By task id. */
  private readonly inspections = new Map<string, Inspection>();

  constructor(parts: Parts) {
    this.parts = parts;
  }

  assigned(tasks: Assignment[]): void {
    const ids = new Set(tasks.map(({ id }) => id));
    for (const [id, { cancelRetry }] of this.inspections) {
      if (ids.has(id)) continue;
      cancelRetry?.();
      this.inspections.delete(id);
    }
  }

  /**
   * Holds the report back until the engine has answered, because a proxy drops the route to a container that is
   * reported without its port.
   */
  amend(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport | undefined {
    let inspection = this.inspections.get(task.id);
    if (!container || !isAlive(container)) return inspection ? { ...report, details: inspection.details } : report;
    const run = `${container.id} ${container.startedAt}`;
    if (inspection?.run !== run) {
      inspection?.cancelRetry?.();
      inspection = { run, isPending: true, details: inspection?.details };
      this.inspections.set(task.id, inspection);
      void this.inspect(inspection, task, container.id);
    }
    if (inspection.isPending) return undefined;
    return { ...report, details: inspection.details && { ...inspection.details, health: container.health } };
  }

  private async inspect(inspection: Inspection, task: Assignment, containerId: string): Promise<void> {
    const { docker, clock, log, reportsChanged } = this.parts;
    try {
      const info = await docker().inspectContainer(containerId);
      if (info) inspection.details = detailsOf(info, task);
    } catch (error) {
      log.debug({ task: task.id, err: error }, "a container can't be inspected for the Swarm API");
      if (this.inspections.get(task.id) === inspection)
        inspection.cancelRetry = clock.after(RETRY_MS, () => void this.inspect(inspection, task, containerId));
    }
    inspection.isPending = false;
    reportsChanged();
  }
}
