import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { OverviewService } from '../../../../shared/api/overview.ts';
import type { Applied } from '../../../../shared/api/schemas.ts';
import { plural } from '../../../../shared/util/quantity.ts';
import { call } from '../data/api.ts';
import { Action, Dialog } from './action.tsx';
import { Note } from './basics.tsx';

async function apply(message: string, change: Promise<Applied>): Promise<{ message: string; warnings: string[] }> {
  return { message, warnings: (await change).warnings };
}

function Scale({ name, replicas, close }: { name: string; replicas: number; close(): void }): VNode {
  const [text, setText] = useState(String(replicas));
  const wanted = text === '' ? replicas : Number(text);
  const stops = Number.isInteger(wanted) && wanted >= 0 ? replicas - wanted : 0;
  return (
    <Dialog
      title={`Scale ${name}`}
      verb="Scale"
      isDestructive={stops > 0}
      close={close}
      run={(force) =>
        apply(
          `${name} was scaled to ${wanted}`,
          call('POST /v1/scale', { query: { force }, body: { replicas: { [name]: wanted } } }),
        )
      }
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
      {stops > 0 && <Note tone="warn">This stops {plural(stops, 'task')}. Volumes stay.</Note>}
    </Dialog>
  );
}

export function RollBack({ name, isStack, revision }: { name: string; isStack?: boolean; revision?: number }): VNode {
  const target = revision === undefined ? '' : ` to revision ${revision}`;
  return (
    <Action label="Roll back" name={`Roll back${target}`}>
      {(close) => (
        <Dialog
          title={`Roll ${name} back${target}?`}
          verb="Roll back"
          isDestructive
          close={close}
          run={(force) =>
            apply(
              `${name} is being rolled back`,
              call('POST /v1/rollback', { query: { force }, body: { name, revision } }),
            )
          }
        >
          <p>
            {revision === undefined &&
              "It goes back to the latest revision that differs and didn't fail. To see what each changed, or to choose one, open History. "}
            Tasks that differ are replaced{isStack && ", and services that the stack didn't have then are removed"}.
            Data in volumes stays as it is now.
          </p>
        </Dialog>
      )}
    </Action>
  );
}

export function ServiceActions({ service: { name, replicas, job } }: { service: OverviewService }): VNode {
  const verb = job ? 'Run now' : 'Restart';
  return (
    <>
      {replicas !== null && (
        <Action label="Scale">{(close) => <Scale name={name} replicas={replicas} close={close} />}</Action>
      )}
      <Action label={verb}>
        {(close) => (
          <Dialog
            title={job ? `Run ${name} now?` : `Restart ${name}?`}
            verb={verb}
            isDestructive={!job}
            close={close}
            run={() =>
              apply(
                `${name} is ${job ? 'about to run' : 'restarting'}`,
                call('POST /v1/services/:name/restart', { params: { name } }),
              )
            }
          >
            <p>{job ? 'A new run of the job begins.' : "Every task is replaced, under the service's update rules."}</p>
          </Dialog>
        )}
      </Action>
      <RollBack name={name} />
    </>
  );
}
