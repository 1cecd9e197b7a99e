import { parseConstraint, parseTarget } from '../../../shared/constraints/index.ts';
import { DEFAULT_PRIORITY, type Placement } from '../../../shared/model/placement.ts';
import { formatPlatform, parsePlatform } from '../../../shared/model/platform.ts';
import { checkNoCycle } from '../resolve/check.ts';
import { EXTENSION } from '../schema/shapes.ts';
import { didYouMean, type Node } from '../tree.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';

type Scope = NonNullable<Placement['distinctHosts']>;

function places<Key extends keyof Placement>(key: Key, value: (field: Field, draft: Draft) => Placement[Key]): Row {
  return (field, draft) => {
    draft.spec.task.placement[key] = value(field, draft);
  };
}

export function constraintsOf(field: Field | undefined, parse: (text: string) => unknown): string[] | undefined {
  for (const item of field?.items ?? []) item.parse('constraint', parse);
  return canonical(field?.texts.map((text) => text.trim()) ?? [], String);
}

export function platformOf(field: Field): string {
  return formatPlatform(field.parse('platform', parsePlatform));
}

function targetOf(field: Field): string {
  return field.parse('target', parseTarget).name;
}

function spreadOver(field: Field): string[] | undefined {
  const targets = field.items.flatMap((item) => item.get('spread') ?? []).map(targetOf);
  return targets.length > 0 ? [...new Set(targets)] : undefined;
}

function distinctProperty(field: Field): Placement['distinctProperty'] {
  const rules = field.items.map((item) => {
    const limit = item.get('limit');
    if (limit?.number === 0) limit.node.fail('expected a whole number, 1 or more');
    const key = targetOf(item.get('key') ?? item.node.fail('"key" is missing'));
    return { key, limit: limit?.number ?? 1, scope: (item.get('scope')?.text ?? 'service') as Scope };
  });
  return canonical(rules);
}

function fullNames(field: Field, { stack, spec, known }: Draft): string[] | undefined {
  const names = field.items.map(({ node }) => {
    if (node.text === spec.name) node.fail('a service can\'t name itself; "distinct_hosts" keeps its own tasks apart');
    if (!known.has(node.text)) {
      const others = [...known].filter((name) => name !== spec.name);
      const short = node.text.startsWith(`${stack}_`) ? node.text.slice(stack.length + 1) : node.text;
      node.fail(`there is no service ${node.shown()} in this file${didYouMean(short, others)}`);
    }
    return `${stack}_${node.text}`;
  });
  return canonical(names, String);
}

/** Must run after `near`. */
function awayFrom(field: Field, draft: Draft): string[] | undefined {
  const near = new Set(draft.spec.task.placement.near);
  const both = field.items.find((item) => near.has(`${draft.stack}_${item.text}`));
  if (both) both.node.fail(`${both.node.shown()} is in "near" too`);
  return fullNames(field, draft);
}

/** `replace` is the default, unless the service writes to a network-backed volume. */
function onDisconnect({ text }: Field, { container }: Draft): Placement['onDisconnect'] {
  if (text === 'wait' || text === 'stop') return text;
  return container.mounts?.some(({ type }) => type === 'volume' || type === 'csi') ? 'replace' : undefined;
}

/** In a cycle each service would wait for the next to be placed. */
export function checkNoNearCycle(services: Node): void {
  const near = (service: Node): [string, Node][] =>
    (service.get(EXTENSION)?.get('near')?.items ?? []).map((item) => [item.text, item]);
  checkNoCycle(services, near, 'services are near each other in a cycle, so none could be placed first');
}

/** Defaults are left out, so that writing one down changes nothing. */
export const PLACEMENT_ROWS: Record<string, Row> = {
  'deploy.placement.constraints': places('constraints', (field) => constraintsOf(field, parseConstraint)),
  'deploy.placement.preferences': places('spreadOver', spreadOver),
  'deploy.placement.max_replicas_per_node': places('maxReplicasPerNode', (field) => field.number || undefined),
  'x-berth.platforms': places('platforms', (field) => canonical(field.items.map(platformOf), String)),
  'x-berth.distinct_hosts': places('distinctHosts', (field) => field.text as Scope),
  'x-berth.distinct_property': places('distinctProperty', distinctProperty),
  'x-berth.near': places('near', fullNames),
  'x-berth.away_from': places('awayFrom', awayFrom),
  'x-berth.strategy': places('strategy', (field) => (field.text === 'binpack' ? 'binpack' : undefined)),
  'x-berth.on_disconnect': places('onDisconnect', onDisconnect),
  'x-berth.project_node': places('projectNodeId', (field) => field.text),
  'x-berth.priority': places('priority', (field) => (field.number === DEFAULT_PRIORITY ? undefined : field.number)),
};
