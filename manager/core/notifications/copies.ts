// What is wrong with snapshots and standbys, and when that is over.
import { formatDuration } from '../../../shared/util/quantity.ts';
import { problemOf } from '../snapshots/schedule.ts';
import type { Incident } from '../state/notifications.ts';
import { remainingMs } from '../state/queries.ts';
import { CLUSTER_STATE } from '../state/snapshots.ts';
import type { State } from '../state/state.ts';
import { NOT_FAILED_OVER, type Standby } from '../state/volumes.ts';
import { standbyView } from '../views/standbys.ts';
import { next, type Problem, sentence, UNTOLD } from './wording.ts';

/** The subject of a failed `berth snapshot check`. */
const REPOSITORY = 'the repository';
/** Long enough for a standby's node to reboot. */
const STANDBY_PATIENCE_MS = 300_000;
/** How long after an automatic failover a new channel is still told of it. */
const FAILOVER_NEWS_MS = 600_000;

function snapshotProblems(state: State, nowMs: number): Problem[] {
  const { settings, tables } = state.snapshots;
  const problems = [...tables.snapshotStatus.values()].flatMap((status): Problem[] => {
    const { subject, last, failure } = status;
    const cause = problemOf(state, status, nowMs);
    if (!cause) return [];
    const lines = [
      failure ? `${cause}.` : sentence(cause),
      last
        ? `Its newest snapshot is ${formatDuration(Math.max(0, nowMs - last.atMs))} old.`
        : 'It has no snapshot yet.',
      next(failure ? `berth snapshot create ${subject === CLUSTER_STATE ? '' : subject}`.trim() : 'berth snapshot ls'),
    ];
    const title = `The snapshot of ${subject} ${failure ? 'failed' : 'is overdue'}`;
    return [{ kind: 'snapshot', subject, facts: failure ? ['failed'] : [], title, lines }];
  });
  if (!settings?.checkError) return problems;
  const lines = [`${settings.checkError}.`, next('mend the repository with restic, and run "berth snapshot check"')];
  return [...problems, { kind: 'snapshot', subject: REPOSITORY, title: 'The check of the snapshots failed', lines }];
}

/** The standby's view, and whether it lags more than `max_lag`. One with no copy lags since it was chosen. */
function lagOf(state: State, standby: Standby, nowMs: number) {
  const service = state.services.get(standby.service);
  const view = service && standbyView(state, service, nowMs);
  if (!view) return undefined;
  const firstCopyMs = Math.max(view.maxLagMs, STANDBY_PATIENCE_MS);
  return {
    ...view,
    isBehind: view.lagMs === null ? nowMs - standby.sinceMs > firstCopyMs : view.lagMs > view.maxLagMs,
  };
}

function standbyProblem(state: State, standby: Standby, nowMs: number): Problem[] {
  const { service: subject, problemSinceMs = nowMs } = standby;
  const view = lagOf(state, standby, nowMs);
  if (!view) return [];
  const { problem, lagMs, maxLagMs, node, isBehind } = view;
  if (problem?.startsWith(NOT_FAILED_OVER)) {
    const lines = [sentence(problem.slice(NOT_FAILED_OVER.length)), next(`berth failover ${subject}`)];
    return [{ kind: 'standby', subject, facts: ['refused'], title: `${subject} has not failed over`, lines }];
  }
  if (!isBehind && !(problem && remainingMs(problemSinceMs, STANDBY_PATIENCE_MS, nowMs) === 0)) return [];
  const lines = [
    ...(problem ? [`${problem}.`] : []),
    lagMs === null
      ? 'It has no whole copy.'
      : `Its copy on ${node} is ${formatDuration(lagMs)} old, and max_lag is ${formatDuration(maxLagMs)}.`,
    next('berth ls'),
  ];
  const title = `The standby of ${subject} ${isBehind ? 'is behind' : 'has a problem'}`;
  return [{ kind: 'standby', subject, title, lines }];
}

/** An automatic failover may have lost writes, so users are told although nothing is wrong any more. */
function failoverNews(state: State, nowMs: number): Problem[] {
  const events = [...state.events.values()].filter(
    ({ type, actor, time }) =>
      type === 'standby.failover' && actor === 'manager' && remainingMs(Date.parse(time), FAILOVER_NEWS_MS, nowMs) > 0,
  );
  return events.map(({ service: subject = '', node, message, sequence }) => ({
    kind: 'failover',
    subject,
    facts: [String(sequence)],
    title: `${subject} fails over to ${node}`,
    lines: [`${message}.`, 'What it wrote after that stays on the old node, as superseded.', next('berth volume ls')],
  }));
}

export function copyProblems(state: State, nowMs: number): Problem[] {
  const standbys = [...state.volumes.tables.standby.values()];
  return [
    ...snapshotProblems(state, nowMs),
    ...standbys.flatMap((standby) => standbyProblem(state, standby, nowMs)),
    ...(standbys.length > 0 ? failoverNews(state, nowMs) : []),
  ];
}

/** As `recoveryOf`, for the kinds that `copyProblems` finds. */
export function copyRecoveryOf(state: State, { kind, subject }: Incident, nowMs: number): string | undefined {
  if (kind === 'failover') return UNTOLD;
  if (kind === 'snapshot') {
    if (!state.snapshots.settings) return `Snapshots were turned off, for ${subject} too`;
    if (subject === REPOSITORY) return 'The check of the snapshots has passed';
    const status = state.snapshots.tables.snapshotStatus.get(subject);
    if (!status) return `${subject} no longer has data that snapshots cover`;
    return status.last ? `Snapshots of ${subject} work again` : undefined;
  }
  const standby = state.volumes.tables.standby.get(subject);
  const view = standby && lagOf(state, standby, nowMs);
  if (!view) return `${subject} no longer has a standby`;
  return view.lagMs !== null && !view.problem ? `The standby of ${subject} is up to date again` : undefined;
}
