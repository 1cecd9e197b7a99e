import type { VNode } from 'preact';
import type { Revision } from '../../../../shared/api/schemas.ts';
import { composeName } from '../../../../shared/model/compose-names.ts';
import { call } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import type { Model } from '../data/model.ts';
import { Await, Pill, Time } from './basics.tsx';
import { RollBack } from './service-actions.tsx';

const MAX_LISTED = 20;
const DONE = { create: 'created', update: 'changed', remove: 'removed', unchanged: 'unchanged' };

function whatHappened({ action, changes }: Revision['services'][number]): string {
  const keys = changes.filter((field) => field !== 'restarts').map(composeName);
  if (changes.length === 0) return DONE[action];
  return [keys.length > 0 && `changed ${keys.join(', ')}`, keys.length < changes.length && 'restarted']
    .filter(Boolean)
    .join(' and ');
}

function Changes({ services }: Pick<Revision, 'services'>): VNode {
  const changed = services.filter(({ action, failed }) => action !== 'unchanged' || failed);
  return (
    <>
      {changed.slice(0, MAX_LISTED).map((each) => (
        <div key={each.name}>
          <b>{each.name}</b> {whatHappened(each)}{' '}
          <span class="muted">
            · image <code>{each.image}</code>
          </span>{' '}
          {each.failed && <Pill tone="bad" label="failed" />}
        </div>
      ))}
      {changed.length > MAX_LISTED && <div class="muted">and {changed.length - MAX_LISTED} more</div>}
      {changed.length === 0 && (
        <div class="muted">{services.length === 1 ? <code>{services[0]?.image}</code> : 'No change'}</div>
      )}
    </>
  );
}

/** A stack's revisions. For one service, it shows those that changed the service, and the oldest that is kept. */
export function History({ stack, service, model }: { stack: string; service?: string; model: Model }): VNode {
  const within = (all: Revision[]): Revision[] =>
    all
      .map((each) => ({ ...each, services: each.services.filter(({ name }) => !service || name === service) }))
      .filter(
        ({ services }, index) => !service || services.some(({ action }) => action !== 'unchanged' || index === 0),
      );
  const loaded = useLoaded(stack, model.lastEvent, (signal) =>
    call('GET /v1/stacks/:name/history', { params: { name: stack }, signal }),
  );
  return (
    <Await loaded={loaded}>
      {(revisions) => (
        <table class="card rows">
          <thead>
            <tr>
              <th>Revision</th>
              <th>When</th>
              <th>Cause</th>
              <th>Changes</th>
              <td />
            </tr>
          </thead>
          <tbody>
            {within(revisions)
              .reverse()
              .map(({ revision, time, cause, actor, services }, index) => (
                <tr key={revision}>
                  <th scope="row">#{revision}</th>
                  <td>
                    <Time at={time} />
                  </td>
                  <td>
                    {cause} <span class="muted">by {actor}</span>
                  </td>
                  <td class="wide">
                    <Changes services={services} />
                  </td>
                  <td class="last">
                    {index === 0 && <span class="tag">current</span>}
                    {index > 0 && services.some(({ action }) => action !== 'remove') && (
                      <RollBack
                        target={service ? { kind: 'service', name: service } : { kind: 'stack', name: stack }}
                        revision={revision}
                      />
                    )}
                  </td>
                </tr>
              ))}
          </tbody>
        </table>
      )}
    </Await>
  );
}
