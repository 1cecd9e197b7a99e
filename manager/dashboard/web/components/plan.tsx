// What an action would do, as the manager's own dry run has it.

import type { VNode } from 'preact';
import type { Plan } from '../../../../shared/api/schemas.ts';
import { composeName, composeValue } from '../../../../shared/model/compose-names.ts';
import { plural } from '../../../../shared/util/quantity.ts';
import { byName } from '../../../../shared/util/text.ts';
import { Note } from './basics.tsx';

const MAX_NODES = 5;

function onNodes(tasks: Record<string, number>): string {
  const all = Object.entries(tasks).map(([node, amount]) => (amount > 1 ? `${node} (${amount})` : node));
  const rest = all.length > MAX_NODES ? ` and ${all.length - MAX_NODES} more` : '';
  const total = Object.values(tasks).reduce((sum, amount) => sum + amount, 0);
  return total === 0 ? '' : `${plural(total, 'task')} on ${all.slice(0, MAX_NODES).join(', ')}${rest}`;
}

function stepsOf(stop: Record<string, number>, start: Record<string, number>): string[] {
  const [stops, starts] = [onNodes(stop), onNodes(start)];
  const isInPlace = Object.keys({ ...stop, ...start }).every((node) => stop[node] === start[node]);
  if (stops && isInPlace) return [`replaces ${stops}`];
  return [stops && `stops ${stops}`, starts && `starts ${starts}`].filter(Boolean);
}

function changeOf({ field, from, to }: Plan['services'][number]['changes'][number]): string {
  const values = [from, to].flatMap((value) =>
    value === undefined ? [] : composeValue(field, value).replace(/(sha256:.{12}).*/, '$1'),
  );
  return [composeName(field), values.join(' → ')].filter(Boolean).join(': ');
}

export function PlanView({ plan }: { plan: Plan }): VNode {
  const sorted = [...plan.services].sort(byName);
  const rows = sorted.flatMap(({ name, action, changes, start, stop, pending, reason }) => {
    const steps = [...(action === 'remove' ? ['is removed'] : []), ...stepsOf(stop, start)];
    const shown = changes.filter(({ field }) => field !== 'restarts');
    if (steps.length + shown.length + pending === 0) return [];
    return (
      <li key={name}>
        <strong>{name}</strong>
        <span>{steps.join(', ')}</span>
        {shown.map((change) => (
          <code key={change.field}>{changeOf(change)}</code>
        ))}
        {pending === 0 && reason && <span class="muted">{reason}</span>}
        {pending > 0 && (
          <Note tone="warn">
            {plural(pending, 'task')} would be pending: {reason}
          </Note>
        )}
      </li>
    );
  });
  return (
    <>
      {rows.length === 0 ? (
        <p>No task starts or stops.</p>
      ) : (
        <ul class="plan" aria-label="Plan">
          {rows}
        </ul>
      )}
      {plan.warnings.map((warning) => (
        <Note key={warning} tone="warn">
          {warning.replace(/; this needs --force$/, '')}
        </Note>
      ))}
    </>
  );
}
