// The Why tab: a grid of nodes against the scheduler's filters.
import type { VNode } from 'preact';
import type { Explanation } from '../../../../shared/api/schemas.ts';
import { plural } from '../../../../shared/util/quantity.ts';
import { call } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import type { Model } from '../data/model.ts';
import { linkTo } from '../data/route.ts';
import { Await, count, Note, Paged } from './basics.tsx';

const MAX_NAMED = 4;

interface Column {
  filter: string;
  /** A `unanimous` filter is one that every node passes. Phones hide those columns to save room. */
  kind: 'telling' | 'unanimous';
}

function Row({ group, columns }: { group: Explanation['groups'][number]; columns: Column[] }): VNode {
  const { nodes, tasks, objections } = group;
  return (
    <tr>
      <th scope="row">
        {nodes.slice(0, MAX_NAMED).map((name) => (
          <a key={name} href={linkTo('nodes', name)}>
            {name}
          </a>
        ))}
        {nodes.length > MAX_NAMED && <span class="muted">and {count(nodes.length - MAX_NAMED)} more</span>}
      </th>
      {columns.map(({ filter, kind }) => {
        const said = objections.filter((each) => each.filter === filter).map(({ message }) => message);
        return (
          <td key={filter} class={`verdict ${kind} ${said.length > 0 ? 'no' : 'yes'}`} title={said.join('\n')}>
            <span role="img" aria-label={said.length > 0 ? 'refuses' : 'passes'}>
              {said.length > 0 ? '✕' : '✓'}
            </span>
          </td>
        );
      })}
      <td class="wide">
        {objections.map(({ filter, message }) => (
          <div key={filter + message}>
            <b>{filter}</b> {message}
          </div>
        ))}
        {objections.length === 0 && <div>Nothing is in the way</div>}
        {tasks > 0 && <div class="muted">has {plural(tasks, 'task')} of this service</div>}
      </td>
    </tr>
  );
}

function Grid({ why: { groups, filters, pending } }: { why: Explanation }): VNode {
  const objectors = new Set(groups.flatMap(({ objections }) => objections.map(({ filter }) => filter)));
  const columns = filters.map((filter): Column => ({ filter, kind: objectors.has(filter) ? 'telling' : 'unanimous' }));
  return (
    <Paged items={groups} size={50}>
      {(shown) => (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: a wide grid has to be scrolled by keyboard too
        <section class="card scrolls" tabIndex={0} aria-label="Nodes against filters">
          <table class="why">
            <caption>
              {pending > 0 ? 'Why no node takes the pending task' : 'Whether a node could take one more task'}
            </caption>
            <thead>
              <tr>
                <th>Node</th>
                {columns.map(({ filter, kind }) => (
                  <th key={filter} class={`verdict ${kind}`}>
                    {filter}
                  </th>
                ))}
                <th class="wide">Objections</th>
              </tr>
            </thead>
            <tbody>
              {shown.map((group) => (
                <Row key={group.nodes[0]} group={group} columns={columns} />
              ))}
            </tbody>
          </table>
        </section>
      )}
    </Paged>
  );
}

export function Why({ service, model }: { service: string; model: Model }): VNode {
  const loaded = useLoaded(service, model.version, (signal) =>
    call('GET /v1/services/:name/why', { params: { name: service }, signal }),
  );
  return (
    <Await loaded={loaded}>
      {(why) => (
        <>
          {why.fix && (
            <Note tone="busy">
              <strong>The smallest fix:</strong> {why.fix}
            </Note>
          )}
          {why.groups.length > 0 && <Grid why={why} />}
          {why.troubles.map(({ task, node, message }) => (
            <Note key={task} tone="warn">
              A task on {node}: {message}
            </Note>
          ))}
        </>
      )}
    </Await>
  );
}
