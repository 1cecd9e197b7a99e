import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { OverviewNode } from '../../../../shared/api/overview.ts';
import type { NodeChange, PlanRequest } from '../../../../shared/api/schemas.ts';
import { call } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import type { Accepted } from '../data/outcome.ts';
import { linkTo } from '../data/route.ts';
import { Action, Dialog } from './action.tsx';
import { Note } from './basics.tsx';

type Props = { name: string; close(): void };

/** The props of a dialog that makes one change to a node. */
function changing(
  name: string,
  body: NodeChange,
  outcome: Accepted,
): { request: PlanRequest; run(): Promise<Accepted> } {
  return {
    request: { action: 'node', name, ...body },
    run: () => call('PATCH /v1/nodes/:name', { params: { name }, body }).then(() => outcome),
  };
}

const atOnce = (done: string): Accepted => ({ doing: done, done });

function Drain({ name, close }: Props): VNode {
  const outcome = { doing: `Draining ${name}`, done: `Drained ${name}`, progress: { node: name } };
  return (
    <Dialog
      title={`Drain ${name}?`}
      verb="Drain"
      isDestructive
      close={close}
      {...changing(name, { availability: 'drain' }, outcome)}
    >
      <p>Its tasks leave, and it takes no new ones until it is activated.</p>
    </Dialog>
  );
}

/** What a drain that has not finished is waiting for. */
export function DrainProgress({ name, version }: { name: string; version: object }): VNode {
  const { answer } = useLoaded(name, version, (signal) => call('GET /v1/progress', { query: { node: name }, signal }));
  const waits = answer?.services.filter(({ verdict }) => verdict !== 'converged') ?? [];
  return (
    <>
      {waits.map(({ name: service, message, verdict }) => (
        <Note key={service} tone={verdict === 'failed' ? 'bad' : 'busy'}>
          The drain waits for <a href={linkTo('services', service)}>{service}</a>:{' '}
          {message ?? 'its task is being replaced'}
        </Note>
      ))}
      {answer?.warnings.map((warning) => (
        <Note key={warning} tone="warn">
          {warning}
        </Note>
      ))}
    </>
  );
}

function SetLabel({ name, close }: Props): VNode {
  const [key, setKey] = useState('');
  const [value, setValue] = useState('');
  const change = changing(name, { setLabels: { [key.trim()]: value } }, atOnce(`${name} was labelled`));
  return (
    <Dialog
      title={`Label ${name}`}
      verb="Set label"
      close={close}
      {...change}
      request={key.trim() === '' ? undefined : change.request}
    >
      <label>
        Key
        <input
          required
          pattern="\s*[^\s=]+\s*"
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
          {...changing(node, { removeLabels: [label] }, atOnce('The label was removed'))}
        />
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
              {...changing(name, { availability: 'active' }, atOnce(`${name} is active`))}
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
