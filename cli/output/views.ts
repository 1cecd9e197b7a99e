// The tables and lines that show services, tasks, nodes, tokens, events and logs.
import { moveInWords, standbyInBrief } from '../../shared/api/phrases.ts';
import type { ClusterEvent, LogEntry, NodeView, ServiceView, TaskView, TokenView } from '../../shared/api/schemas.ts';
import type { StandbyView } from '../../shared/api/volumes.ts';
import { formatAddress } from '../../shared/util/address.ts';
import { formatBytes, formatDuration } from '../../shared/util/quantity.ts';
import { briefReason } from '../../shared/util/text.ts';
import { nodeFacts, pairs } from './node-facts.ts';
import { table } from './table.ts';
import { plainLogText, shortImage, shortList } from './text.ts';

export type ContainerLine = Exclude<LogEntry, { warning: string }>;

/** A duration with no fraction, for ages and countdowns. */
export function formatSpan(ms: number): string {
  return ms < 1000 ? '0s' : formatDuration(ms).replace(/\.\d/, '');
}

function unfinishedUpdate({ update }: ServiceView): string | null {
  if (!update || update.state === 'completed') return null;
  return update.kind === 'update' ? update.state : `${update.kind} ${update.state}`;
}

function imageOf({ image, runningImages = [image] }: ServiceView): string {
  const running = runningImages.map(shortImage).join(',');
  return runningImages.includes(image) ? running : `${running} (wanted: ${shortImage(image)})`;
}

function lastRunOf({ job }: ServiceView, nowMs: number): string | null {
  if (!job?.lastResult) return null;
  return job.lastRunAt ? `${job.lastResult} ${formatSpan(nowMs - Date.parse(job.lastRunAt))} ago` : job.lastResult;
}

function runningOf({ running, desired, replicas, stopped, job }: ServiceView): string {
  if (stopped) return `${running}/${replicas ?? 0}`;
  return `${running}/${desired}${job?.completed ? ` (${job.completed} done)` : ''}`;
}

function reasonOf(service: ServiceView): string {
  if (service.move) return moveInWords(service.move);
  return service.reason ?? (unfinishedUpdate(service) && service.update?.message) ?? '';
}

/** Says where the rest is, if the table has had to shorten a reason. */
export function shortenedNote(rows: { service: string; reason: string | null }[]): string[] {
  const row = rows.find(({ reason }) => reason && briefReason(reason) !== reason);
  return row ? [`\`berth why ${row.service}\` has the whole reason, and the ways out.`] : [];
}

type WithStandby = { name: string; standby: StandbyView | null };

/** A table has this column only if one of its services has a standby. */
export function standbyColumn(services: WithStandby[]): { STANDBY?: (service: WithStandby) => string | null } {
  return services.some(({ standby }) => standby)
    ? { STANDBY: ({ standby }) => standby && standbyInBrief(standby) }
    : {};
}

export function standbyProblems(services: WithStandby[]): string[] {
  return services.flatMap(({ name, standby }) =>
    standby?.problem ? `The standby of ${name}: ${standby.problem}` : [],
  );
}

export function serviceTable(services: ServiceView[], nowMs: number): string[] {
  const rows = table(services, {
    SERVICE: (service) => service.name,
    MODE: (service) => service.mode,
    RUNNING: runningOf,
    IMAGE: imageOf,
    PORTS: (service) => service.ports.join(','),
    ...(services.some(unfinishedUpdate) && { UPDATE: unfinishedUpdate }),
    ...(services.some(({ job }) => job) && {
      'LAST RUN': (service: ServiceView) => lastRunOf(service, nowMs),
      'NEXT RUN': ({ job }: ServiceView) => job?.nextRunAt && `in ${formatSpan(Date.parse(job.nextRunAt) - nowMs)}`,
    }),
    ...standbyColumn(services),
    REASON: (service) => briefReason(reasonOf(service)),
  });
  return [...rows, ...standbyProblems(services)];
}

function portsOf(task: TaskView): string {
  const ports = task.ports.map(({ address, published, target, protocol }) => {
    return `${formatAddress({ host: address, port: published })}->${target}${protocol === 'tcp' ? '' : `/${protocol}`}`;
  });
  return [...new Set(ports)].join(',');
}

/** A task stays `running` while its container is restarted in place, so a crash loop must be marked as not up. */
function stateOf({ state, up }: TaskView): string {
  return state === 'running' && !up ? 'running (not up)' : state;
}

/** Shortens device ids: a UUID to its first group, and a path to its end. */
function devicesOf({ devices }: TaskView): string {
  const short = devices.map((id) =>
    id.replace(/^((?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]+$/, '$1').replace(/^.{2,}(.{23})$/, '…$1'),
  );
  return shortList(short, 3, ',').replace(/ and (\d+) more$/, ',+$1');
}

export function taskTable(tasks: TaskView[], nowMs: number): string[] {
  return table(tasks, {
    ID: (task) => task.id,
    TASK: (task) => `${task.service}.${task.slot}`,
    NODE: (task) => task.node,
    STATE: stateOf,
    RESTARTS: (task) => task.restarts,
    AGE: (task) => formatSpan(nowMs - Date.parse(task.createdAt)),
    ...(tasks.some((task) => task.address ?? task.lanAddresses) && {
      ADDRESS: (task: TaskView) => [task.address ?? [], task.lanAddresses ?? []].flat().join() || null,
    }),
    PORTS: portsOf,
    ...(tasks.some((task) => task.devices.length) && { DEVICES: devicesOf }),
    REASON: (task) => briefReason(task.reason ?? ''),
  });
}

function statusOf({ status, connected }: NodeView): string {
  return status === 'ready' && !connected ? 'silent' : status;
}

function troubleOf({ connected, network, fingerprint: { engine } }: NodeView): string | null {
  if (!connected) return 'its agent is not answering';
  if (engine?.reachable === false) return `engine unreachable${engine.error ? `: ${engine.error}` : ''}`;
  return network?.obstacle ? `not on the cluster network: ${network.obstacle}` : (network?.problem ?? null);
}

function cpusOf({ reserved, fingerprint }: NodeView): string {
  return `${Number(reserved.cpus.toFixed(3))}/${fingerprint.cpus ?? '?'}`;
}

function memoryOf({ reserved, fingerprint: { memoryBytes } }: NodeView): string {
  const total = memoryBytes === undefined ? '?' : formatBytes(memoryBytes);
  return `${formatBytes(reserved.memoryBytes)}/${total}`.replaceAll(' ', '');
}

export function nodeTable(nodes: NodeView[]): string[] {
  return table(nodes, {
    NODE: (node) => node.name,
    STATUS: statusOf,
    AVAILABILITY: (node) => node.availability,
    ROLE: (node) => node.role,
    ADDRESS: (node) => node.address,
    TASKS: (node) => node.tasks,
    CPUS: cpusOf,
    MEMORY: memoryOf,
    AGENT: (node) => node.agentVersion,
    ENGINE: (node) => node.fingerprint.attributes?.['engine.version'],
    NOTE: troubleOf,
  });
}

export function nodeDetails(node: NodeView): string[] {
  return nodeFacts(node, [
    ['Id', node.id],
    ['Status', [statusOf(node), troubleOf(node)].filter(Boolean).join('; ')],
    ['Availability', node.availability],
    ['Role', node.role],
    ['Address', node.address],
    ['Subnet', node.network?.subnet],
    ['Encryption', node.network?.subnet && node.network.encryption],
    ['Tasks', node.tasks],
    ['Reserved', `${cpusOf(node)} CPUs, ${memoryOf(node)} of memory`],
  ]);
}

export function nodeLabels(node: NodeView): string {
  return `${node.name}: ${pairs(node.labels).join(' ') || 'no labels'}`;
}

function expiryOf({ expiresAt }: TokenView, nowMs: number): string {
  if (expiresAt === null) return 'never';
  const leftMs = Date.parse(expiresAt) - nowMs;
  return leftMs > 0 ? `in ${formatSpan(leftMs)}` : 'expired';
}

export function tokenTable(tokens: TokenView[], nowMs: number): string[] {
  return table(tokens, {
    ID: (token) => token.id,
    NAME: (token) => token.name,
    KIND: (token) => token.kind,
    ROLE: (token) => token.role,
    AGE: (token) => formatSpan(nowMs - Date.parse(token.createdAt)),
    EXPIRES: (token) => expiryOf(token, nowMs),
  });
}

export function eventLine({ time, type, message, actor }: ClusterEvent): string {
  return `${time}  ${type.padEnd('service.rolled-back'.length)}  ${message}${actor === undefined ? '' : ` (by ${actor})`}`;
}

/** Returns a renderer that pads each prefix to the widest so far, because a stream can't be measured in advance. */
export function logRenderer(timestamps: boolean): (line: ContainerLine) => string {
  let width = 0;
  return ({ service, slot, node, time, text }) => {
    const prefix = `${service}.${slot}@${node}`;
    width = Math.max(width, prefix.length);
    return `${prefix.padEnd(width)} | ${timestamps ? `${time} ` : ''}${plainLogText(text)}`;
  };
}
