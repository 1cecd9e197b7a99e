import { isIP } from 'node:net';
import type { Mount } from '../../shared/model/mount.ts';
import { type ContainerNetwork, type ContainerPort, portsOf } from './container-network.ts';
import { type ContainerTask, type Labels, nameOf, type Phase } from './container-status.ts';
import { idOf, timeOf } from './encoding.ts';

// Renders a container for Docker's list and inspect routes. As in task-template.ts, each field is copied by name, and the
// fields that may hold passwords are left out. So is a task's reason, which may quote a health check's output.

/** A snapshot of one container, from which the answers are rendered. */
export interface Container extends Phase {
  id: string;
  task: ContainerTask;
  labels: Labels;
  network: ContainerNetwork;
}

const UNITS: [name: string, seconds: number][] = [
  ['days', 86_400],
  ['hours', 3600],
  ['minutes', 60],
];

function durationOf(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [name, size] = UNITS.find(([, each]) => seconds >= 2 * each) ?? ['seconds', 1];
  return seconds === 1 ? '1 second' : `${Math.floor(seconds / size)} ${name}`;
}

/** The STATUS of `docker ps`. */
function statusText({ status, health, task }: Container, nowMs: number): string {
  const { exitCode = 0 } = task.status;
  const check = health === undefined ? '' : health === 'starting' ? ' (health: starting)' : ` (${health})`;
  return {
    created: 'Created',
    running: `Up ${durationOf(nowMs - (task.upAtMs ?? task.createdAtMs))}${check}`,
    restarting: `Restarting (${exitCode})`,
    removing: 'Removal In Progress',
    exited: `Exited (${exitCode})`,
    dead: 'Dead',
  }[status];
}

function mountOf(mount: Mount): object {
  const common = { Destination: mount.target, RW: !mount.readOnly };
  if (mount.type === 'bind') return { Type: 'bind', Source: mount.source, ...common };
  if (mount.type === 'tmpfs') return { Type: 'tmpfs', ...common };
  if (mount.type === 'csi') return { Type: 'cluster', Name: mount.volumeId, ...common };
  return { Type: 'volume', Name: mount.source, ...common };
}

/** Only a running container shows its addresses. A stopped one's may belong to another container by now. */
function networksOf({ network, status }: Container): object {
  return Object.fromEntries(
    network.attachments.map(({ network: name, address, prefix, aliases }) => [
      name,
      {
        NetworkID: aliases ? idOf('network', name) : '',
        Aliases: aliases ?? null,
        IPAddress: status === 'running' ? address : '',
        IPPrefixLen: status === 'running' ? prefix : 0,
      },
    ]),
  );
}

function hostIpOf({ hostIp = '' }: ContainerPort): string {
  return isIP(hostIp) ? hostIp : '0.0.0.0';
}

function bindingsOf(ports: ContainerPort[]): Record<string, object[] | null> {
  const bindings: Record<string, object[] | null> = {};
  for (const port of ports) {
    const key = `${port.target}/${port.protocol}`;
    const binding = port.published !== undefined && { HostIp: hostIpOf(port), HostPort: String(port.published) };
    bindings[key] = binding ? [...(bindings[key] ?? []), binding] : null;
  }
  return bindings;
}

/** An entry of `/containers/json`. */
export function summaryOf(container: Container, nowMs: number): object {
  const { id, task, status, health, labels, network } = container;
  const { image, mounts = [] } = task.spec.container;
  return {
    Id: id,
    Names: [`/${nameOf(task)}`],
    Image: image,
    ImageID: task.status.details?.imageId ?? '',
    Command: '',
    Created: Math.floor(task.createdAtMs / 1000),
    Ports: (status === 'running' ? portsOf(task) : []).map((port) => ({
      IP: port.published === undefined ? undefined : hostIpOf(port),
      PrivatePort: port.target,
      PublicPort: port.published,
      Type: port.protocol,
    })),
    Labels: labels,
    State: status,
    Status: statusText(container, nowMs),
    Health: { Status: health ?? 'none' },
    HostConfig: { NetworkMode: network.mode },
    NetworkSettings: { Networks: networksOf(container) },
    Mounts: mounts.map(mountOf),
  };
}

/** The answer to `/containers/ID/json`. */
export function inspectionOf(container: Container): object {
  const { id, task, status, health, labels, network } = container;
  const { image, mounts = [], settings = {}, stopSignal } = task.spec.container;
  const { details, restarts = 0, exitCode = 0 } = task.status;
  const bindings = bindingsOf(portsOf(task));
  return {
    Id: id,
    Created: timeOf(task.createdAtMs),
    Name: `/${nameOf(task)}`,
    Image: details?.imageId ?? '',
    Platform: 'linux',
    RestartCount: restarts,
    State: {
      Status: status,
      // Docker keeps `Running` true during a restart. Berth doesn't, because Traefik 2 routes by this field alone.
      Running: status === 'running',
      Paused: false,
      Restarting: status === 'restarting',
      Dead: status === 'dead',
      Pid: 0,
      ExitCode: exitCode,
      StartedAt: timeOf(task.upAtMs),
      FinishedAt: timeOf(status === 'exited' ? task.stoppedAtMs : undefined),
      Health: health && { Status: health, Log: [] },
    },
    HostConfig: { NetworkMode: network.mode, ReadonlyRootfs: settings.readOnly === true },
    Mounts: mounts.map(mountOf),
    Config: {
      Hostname: settings.hostname ?? id.slice(0, 12),
      User: settings.user ?? '',
      WorkingDir: settings.workingDir ?? '',
      Tty: settings.tty === true,
      ExposedPorts: Object.fromEntries(Object.keys(bindings).map((key) => [key, {}])),
      Image: image,
      Labels: labels,
      StopSignal: stopSignal,
    },
    NetworkSettings: { Ports: status === 'running' ? bindings : {}, Networks: networksOf(container) },
  };
}
