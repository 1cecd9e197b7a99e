// Chooses the ports at which the helper answers over IPv6.
import type { Assignment } from '../../../../shared/model/task.ts';
import { portKey } from '../../../../shared/util/address.ts';
import type { ContainerView } from '../../../docker/engine.ts';
import type { View } from '../view.ts';

/**
 * The ports that Docker publishes for a task on all the host's addresses. The helper takes their IPv6 clients too,
 * because Docker's own proxy would make those look like the gateway.
 */
function hostPortsOf({ container: { ports = [] } }: Assignment, container: ContainerView | undefined): string[] {
  const bound = container?.status === 'running' ? container.ports : [];
  const everywhere = bound.filter(({ target, published, protocol, hostIp }) =>
    ports.some(
      (port) =>
        !(hostIp || port.hostIp || protocol === 'sctp') &&
        port.target === target &&
        port.protocol === protocol &&
        (port.published ?? published) === published,
    ),
  );
  return [...new Set(everywhere.map(portKey))].sort();
}

export class RelayedPorts {
  private readonly hostPortsByTask = new Map<string, string[]>();

  /** Returns whether that changes `list`. */
  noteContainer(task: Assignment, container: ContainerView | undefined): boolean {
    const ports = hostPortsOf(task, container);
    if (ports.length === 0) return this.forget(task.id);
    const isChanged = String(ports) !== String(this.hostPortsByTask.get(task.id));
    this.hostPortsByTask.set(task.id, ports);
    return isChanged;
  }

  /** Returns whether that changes `list`. */
  forget(taskId: string): boolean {
    return this.hostPortsByTask.delete(taskId);
  }

  /** As `8080/tcp`. A busy port is left to the program that has it, unless that is Docker, for one of these tasks. */
  list({ services }: View, busyPorts: string[]): string[] {
    const busy = new Set(busyPorts);
    const listed = [...services.values()].flatMap(({ ports }) => ports.filter((port) => !port.isIpv4Only));
    return [...listed.map(portKey).filter((port) => !busy.has(port)), ...[...this.hostPortsByTask.values()].flat()];
  }
}
