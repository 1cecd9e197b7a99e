import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { OverviewNode } from '../../../../shared/api/overview.ts';
import type { NodeChange, Plan } from '../../../../shared/api/schemas.ts';
import { plural } from '../../../../shared/util/quantity.ts';
import { call } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import { Action, Dialog } from './action.tsx';
import { Await, Note } from './basics.tsx';

const MAX_DESTINATIONS = 5;

type Props = { name: string; close(): void };

async function apply(message: string, node: string, body: NodeChange): Promise<{ message: string }> {
  await call('PATCH /v1/nodes/:name', { params: { name: node }, body });
  return { message };
}

function destinations(start: Record<string, number>): string {
  const all = Object.entries(start).map(([node, tasks]) => (tasks > 1 ? `${node} (${tasks})` : node));
  const rest = all.length > MAX_DESTINATIONS ? ` and ${all.length - MAX_DESTINATIONS} more` : '';
  return all.length === 0 ? '' : `to ${all.slice(0, MAX_DESTINATIONS).join(', ')}${rest}`;
}

function DrainPlan({ plan }: { plan: Plan }): VNode {
  return (
    <>
      {plan.services.length === 0 && <p>Nothing has to move.</p>}
      <ul class="plan">
        {plan.services.map(({ name, start, stop, pending, reason }) => (
          <li key={name}>
            <strong>{name}</strong>
            <span>
              {destinations(start) ||
                `stops ${plural(
                  Object.values(stop).reduce((sum, tasks) => sum + tasks, 0),
                  'task',
                )}`}
            </span>
            {pending > 0 && (
              <Note tone="warn">
                {plural(pending, 'task')} would be pending: {reason}
              </Note>
            )}
          </li>
        ))}
      </ul>
      {plan.warnings.map((warning) => (
        <Note key={warning} tone="warn">
          {warning}
        </Note>
      ))}
    </>
  );
}

function Drain({ name, close }: Props): VNode {
  const plan = useLoaded(name, undefined, (signal) =>
    call('GET /v1/nodes/:name/drain-plan', { params: { name }, signal }),
  );
  return (
    <Dialog
      title={`Drain ${name}?`}
      verb="Drain"
      isDestructive
      isLoading={!plan.answer}
      close={close}
      run={() => apply(`${name} is being drained`, name, { availability: 'drain' })}
    >
      <p>Its tasks leave, and it takes no new ones until it is activated.</p>
      <Await loaded={plan}>{(answer) => <DrainPlan plan={answer} />}</Await>
    </Dialog>
  );
}

function SetLabel({ name, close }: Props): VNode {
  const [key, setKey] = useState('');
  const [value, setValue] = useState('');
  return (
    <Dialog
      title={`Label ${name}`}
      verb="Set label"
      close={close}
      run={() => apply(`${name} was labelled`, name, { setLabels: { [key]: value } })}
    >
      <label>
        Key
        <input
          required
          pattern="[^\s=]+"
          title='With no space and no "="'
          autocapitalize="off"
          value={key}
          onInput={({ currentTarget }) => setKey(currentTarget.value)}
        />
      </label>
      <label>
        Value
        <input autocapitalize="off" value={value} onInput={({ currentTarget }) => setValue(currentTarget.value)} />
      </label>
      <p>Tasks whose constraints no longer hold leave the node.</p>
    </Dialog>
  );
}

export function RemoveLabel({ node, label }: { node: string; label: string }): VNode {
  return (
    <Action label="×" name={`Remove the label ${label}`}>
      {(close) => (
        <Dialog
          title={`Remove the label ${label}?`}
          verb="Remove"
          isDestructive
          close={close}
          run={() => apply('The label was removed', node, { removeLabels: [label] })}
        >
          <p>Tasks whose constraints need it leave {node}.</p>
        </Dialog>
      )}
    </Action>
  );
}

export function NodeActions({ node: { name, availability } }: { node: OverviewNode }): VNode {
  return (
    <>
      <Action label="Label">{(close) => <SetLabel name={name} close={close} />}</Action>
      {availability !== 'active' && (
        <Action label="Activate">
          {(close) => (
            <Dialog
              title={`Activate ${name}?`}
              verb="Activate"
              close={close}
              run={() => apply(`${name} is active`, name, { availability: 'active' })}
            >
              <p>It takes tasks again. Those that have moved away stay where they are.</p>
            </Dialog>
          )}
        </Action>
      )}
      {availability !== 'drain' && <Action label="Drain">{(close) => <Drain name={name} close={close} />}</Action>}
    </>
  );
}
