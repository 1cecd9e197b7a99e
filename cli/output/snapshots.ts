// How snapshots are printed.
import type { NotCovered, SnapshotList, SnapshotSetup, SnapshotView } from '../../shared/api/snapshots.ts';
import { formatBytes, formatDuration } from '../../shared/util/quantity.ts';
import { table } from './table.ts';

export function toSecond(time: string | null): string | undefined {
  return time?.replace(/\.\d+Z$/, 'Z');
}

export function subjectOf({ kind, services }: SnapshotView): string {
  return kind === 'cluster' ? "the cluster's state" : services.join(', ');
}

export function savedLine(snapshot: SnapshotView): string {
  const pause = snapshot.pausedMs > 0 ? `, paused for ${formatDuration(snapshot.pausedMs)}` : '';
  return `Saved ${subjectOf(snapshot)} (${formatBytes(snapshot.bytes)}${pause})`;
}

export function setupLine({ repository, schedule, timezone }: SnapshotSetup): string {
  return `Snapshots go to ${repository}, on the schedule "${schedule}" (${timezone}).`;
}

export function notCoveredLines(notCovered: NotCovered[]): string[] {
  const lines = notCovered.map(({ service, data, reason }) => `  ${service}: ${data}: ${reason}`);
  return lines.length > 0 ? ['Not covered:', ...lines] : [];
}

/** Without `isWhole`, only as many snapshots are listed as fit on a screen beside the services. */
export function listLines({ setup, services, notCovered, snapshots }: SnapshotList, isWhole: boolean): string[] {
  const shown = isWhole ? snapshots : snapshots.slice(-20);
  const sections = [
    [
      setup
        ? setupLine(setup)
        : 'Snapshots are off. `berth snapshot setup REPOSITORY --password-file FILE` turns them on.',
    ],
    services.length === 0
      ? []
      : table(services, {
          SERVICE: ({ service }) => service,
          NEWEST: ({ id }) => id,
          AGE: ({ ageMs }) => (ageMs === null ? 'never' : formatDuration(Math.max(1, Math.round(ageMs / 1000)) * 1000)),
          NEXT: ({ nextAt }) => toSecond(nextAt),
          NOTE: ({ problem }) => problem,
        }),
    shown.length === 0
      ? []
      : table(shown, {
          SNAPSHOT: ({ id }) => id,
          TIME: ({ time }) => toSecond(time),
          NODE: ({ node }) => node,
          SIZE: ({ bytes }) => formatBytes(bytes),
          PAUSE: ({ pausedMs }) => (pausedMs > 0 ? formatDuration(pausedMs) : null),
          OF: subjectOf,
        }),
    shown.length < snapshots.length ? [`${snapshots.length - shown.length} older ones are listed with --all.`] : [],
    notCoveredLines(notCovered),
  ];
  return sections.filter(({ length }) => length > 0).flatMap((lines, at) => (at === 0 ? lines : ['', ...lines]));
}
