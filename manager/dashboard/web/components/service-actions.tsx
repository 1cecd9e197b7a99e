// The actions on a service or a stack.
import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { OverviewService } from '../../../../shared/api/overview.ts';
import type { Plan } from '../../../../shared/api/schemas.ts';
import { call } from '../data/api.ts';
import type { Accepted } from '../data/outcome.ts';
import { accepted } from '../data/outcome.ts';
import { Action, Dialog } from './action.tsx';

/** A stack or a service. A stack and a service may have one name, so requests say which they mean. */
export interface Target {
  kind: 'stack' | 'service';
  name: string;
}

export const nameOf = ({ kind, name }: Target): string => `${kind}/${name}`;

function Scale({ name, replicas, close }: { name: string; replicas: number; close(): void }): VNode {
  const [text, setText] = useState(String(replicas));
  const body = { replicas: { [name]: Number(text) } };
  const words = { doing: `Scaling ${name}`, done: `Scaled ${name} to ${text}` };
  return (
    <Dialog
      title={`Scale ${name}`}
      verb="Scale"
      isDestructive={Number(text) < replicas}
      close={close}
      request={text === '' ? undefined : { action: 'scale', ...body }}
      run={async (force) => accepted(words, await call('POST /v1/scale', { query: { force }, body }))}
    >
      <label>
        Replicas
        <input
          type="number"
          min={0}
          required
          value={text}
          onFocus={({ currentTarget }) => currentTarget.select()}
          onInput={({ currentTarget }) => setText(currentTarget.value)}
        />
      </label>
    </Dialog>
  );
}

export function RollBack({ target, revision }: { target: Target; revision?: number }): VNode {
  const name = nameOf(target);
  const to = (number: number | undefined): string => (number === undefined ? '' : ` to revision ${number}`);
  // The revision is the plan's, so that what happens is what was shown.
  const run = async (force: true | undefined, plan: Plan): Promise<Accepted> => {
    const applied = await call('POST /v1/rollback', { query: { force }, body: { name, revision: plan.revision } });
    const words = {
      doing: `Rolling ${target.name} back`,
      done: `Rolled ${target.name} back to revision ${plan.revision}`,
    };
    return accepted(words, applied, target.name);
  };
  return (
    <Action label="Roll back" name={`Roll back${to(revision)}`}>
      {(close) => (
        <Dialog
          title={(plan) => `Roll ${target.name} back${to(plan?.revision ?? revision)}?`}
          verb="Roll back"
          isDestructive
          close={close}
          request={{ action: 'rollback', name, revision }}
          run={run}
        >
          <p>Data in volumes stays as it is now.</p>
        </Dialog>
      )}
    </Action>
  );
}

const NAMED_ACTIONS = {
  Stop: {
    action: 'stop',
    doing: 'Stopping',
    done: 'Stopped',
    text: 'It keeps its replica count, data and logs, and stays stopped until it is started.',
  },
  Start: { action: 'start', doing: 'Starting', done: 'Started', text: 'It starts in new containers, on its data.' },
  Restart: {
    action: 'restart',
    doing: 'Restarting',
    done: 'Restarted',
    text: "Every task is replaced, under its service's update rules.",
  },
  'Run now': { action: 'restart', doing: 'Running', done: 'Finished a run of', text: 'A new run of the job begins.' },
  Update: {
    action: 'update',
    doing: 'Updating',
    done: 'Updated',
    text: 'It moves to the image that its tag stands for now.',
  },
} as const;

/** An action that needs nothing but the name of its target. */
function NamedAction({ verb, target }: { verb: keyof typeof NAMED_ACTIONS; target: Target }): VNode {
  const { action, doing, done, text } = NAMED_ACTIONS[verb];
  const body = { names: [nameOf(target)] };
  const run = async (force: true | undefined): Promise<Accepted> => {
    const applied = await (action === 'start'
      ? call('POST /v1/start', { query: { force }, body })
      : call(`POST /v1/${action}`, { body }));
    const words = { doing: `${doing} ${target.name}`, done: `${done} ${target.name}`, isStop: action === 'stop' };
    return accepted(words, applied, target.name);
  };
  const title = verb === 'Run now' ? `Run ${target.name} now?` : `${verb} ${target.name}?`;
  return (
    <Action label={verb}>
      {(close) => (
        <Dialog
          title={title}
          verb={verb}
          isDestructive={verb === 'Stop' || verb === 'Restart'}
          close={close}
          request={{ action, ...body }}
          run={run}
        >
          <p>{text}</p>
        </Dialog>
      )}
    </Action>
  );
}

/** The actions for one service, or for all the services of a stack. */
export function Actions({ target, services }: { target: Target; services: OverviewService[] }): VNode {
  const [service] = target.kind === 'service' ? services : [];
  const running = services.filter(({ stopped }) => !stopped);
  const active = running.filter(({ replicas }) => replicas !== 0);
  const when = (isOffered: boolean, verb: keyof typeof NAMED_ACTIONS): ComponentChildren =>
    isOffered && <NamedAction key={verb} verb={verb} target={target} />;
  return (
    <>
      {when(
        services.some(({ newerImage }) => newerImage?.tagMoved),
        'Update',
      )}
      {service && service.replicas !== null && (
        <Action label="Scale">
          {(close) => <Scale name={service.name} replicas={service.replicas ?? 0} close={close} />}
        </Action>
      )}
      {when(running.length < services.length, 'Start')}
      {when(running.length > 0, 'Stop')}
      {when(
        active.some(({ job }) => service || !job),
        service?.job ? 'Run now' : 'Restart',
      )}
      <RollBack target={target} />
    </>
  );
}
