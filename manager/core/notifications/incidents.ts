// Turns problems into messages: one when a problem begins, and one when it is over. A message is stored in the same
// commit as its incident, so a manager that restarts neither loses nor repeats it.
import type { Notification } from '../../../shared/api/notifications.ts';
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { someNames } from '../../../shared/util/text.ts';
import { incidentKey, messageKey } from '../state/notifications.ts';
import { groupBy } from '../state/table.ts';
import type { Transaction } from '../state/transaction.ts';
import type { Disks } from './problems.ts';
import { findProblems, storeProblems } from './problems.ts';
import { recoveryOf } from './recoveries.ts';
import { type Problem, UNTOLD } from './wording.ts';

/** For one channel. Beyond this, its oldest messages are dropped. */
export const MAX_QUEUED_MESSAGES = 200;
const MAX_DETAILED = 5;

const PLURALS: Record<Notification['kind'], [firing: string, resolved: string]> = {
  node: ['nodes are down', 'nodes are no longer down'],
  service: ['services have problems', 'services have no problem any more'],
  update: ['updates failed', 'failed updates are over'],
  job: ['jobs failed', 'jobs have no problem any more'],
  disk: ['disks are nearly full', 'disks have room again'],
  store: ['checks of the store fail', 'checks of the store pass again'],
  image: ['services have newer images', ''],
  snapshot: ['snapshots have problems', 'snapshots have no problem any more'],
  standby: ['standbys have problems', 'standbys have no problem any more'],
  failover: ['services fail over', ''],
  backup: ['', ''],
  upgrade: ['', ''],
  test: ['', ''],
};

/** What happens at one time to several subjects of a kind is one message. */
function messageFor(tx: Transaction, status: Notification['status'], [first, ...rest]: Problem[]): Notification[] {
  if (!first) return [];
  const all = [first, ...rest];
  const { kind } = first;
  const details = all.slice(0, MAX_DETAILED).map(({ title, lines }) => [title, ...lines].join('\n'));
  const others =
    all.length > MAX_DETAILED ? [`Also: ${someNames(all.slice(MAX_DETAILED).map(({ subject }) => subject))}.`] : [];
  return [
    {
      id: tx.random.id(),
      time: new Date(tx.nowMs).toISOString(),
      kind,
      status: kind === 'image' || kind === 'failover' ? 'info' : status,
      subjects: all.slice(0, 100).map(({ subject }) => subject),
      title: rest.length === 0 ? first.title : `${all.length} ${PLURALS[kind][status === 'firing' ? 0 : 1]}`,
      message: rest.length === 0 ? first.lines.join('\n') : [...details, ...others].join('\n\n'),
    },
  ];
}

function enqueue({ state: { notifications } }: Transaction, notification: Notification): void {
  const { channel: channels, queuedMessage } = notifications.tables;
  for (const { name: channel, format } of channels.values()) {
    if (format === 'heartbeat') continue;
    const queue = notifications.queueOf(channel);
    queuedMessage.put({ channel, serial: (queue.at(-1)?.serial ?? 0) + 1, notification });
    for (const old of queue.slice(0, 1 - MAX_QUEUED_MESSAGES)) queuedMessage.delete(messageKey(old));
  }
}

/** Opens an incident for each new problem, closes those that are over, and queues the messages. */
export function reviewIncidents(tx: Transaction, disks: Disks, store: Finding[] = []): void {
  const { state, nowMs } = tx;
  const incidents = state.notifications.tables.incident;
  const problems = new Map(
    [...findProblems(state, disks, nowMs), ...storeProblems(store)].map((problem) => [incidentKey(problem), problem]),
  );
  const [begun, ended]: [Problem[], Problem[]] = [[], []];
  for (const [key, problem] of problems) {
    const { kind, subject, facts } = problem;
    const known = incidents.get(key);
    if (known && (facts ?? []).every((fact) => known.facts?.includes(fact))) continue;
    incidents.put({ kind, subject, facts, sinceMs: known?.sinceMs ?? nowMs });
    begun.push(problem);
  }
  for (const incident of [...incidents.values()]) {
    const title = problems.has(incidentKey(incident))
      ? undefined
      : recoveryOf(state, incident, { disks, store }, nowMs);
    if (title === undefined) continue;
    incidents.delete(incidentKey(incident));
    const seconds = Math.max(1, Math.round((nowMs - incident.sinceMs) / 1000));
    const lines = [`The problem was reported ${formatDuration(seconds * 1000)} ago.`];
    if (title !== UNTOLD) ended.push({ ...incident, title, lines });
  }
  for (const [status, some] of [
    ['firing', begun],
    ['resolved', ended],
  ] as const)
    for (const alike of groupBy(some, ({ kind }) => kind).values())
      for (const notification of messageFor(tx, status, alike)) enqueue(tx, notification);
}
