import { MAX_SERVICES_PER_STACK, ServiceSpec, type StackSpec } from '../../../shared/model/spec.ts';
import { ServiceName } from '../../../shared/model/values.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import type { LoadedProject } from '../load.ts';
import { EXTENSION } from '../schema/shapes.ts';
import { formatPlace, type Node } from '../tree.ts';
import type { Draft, LocalStack } from './draft.ts';
import { Field } from './field.ts';
import { applyLinks } from './links.ts';
import { checkNoNearCycle } from './placement.ts';
import { ROWS } from './table.ts';
import { applyTemplates } from './templates.ts';

/**
 * Translates a loaded project into the spec that a deploy sends. With `mayBeEmpty`, a file with no active service gets
 * a warning, not an error.
 */
export async function toStackSpec(loaded: LoadedProject, { mayBeEmpty = false } = {}): Promise<LocalStack> {
  const project = new Field(loaded.tree);
  const listed = project.get('services') ?? project;
  const warnings = new Set<string>();
  const warn = (owner: string, node: Node, message: string): void => {
    warnings.add(`${formatPlace(node.origin.keyAt ?? node.origin.at)}: ${owner}: ${message}`);
  };
  const warnUnapplied = (owner: string, field: Field): void => {
    for (const { key, node } of field.unapplied())
      warn(owner, node, `${key} is not applied${/(^|\.)x-[^.]*$/.test(key) ? `; did you mean ${EXTENSION}?` : ''}`);
  };

  const [active, keep] = [listed.entries, loaded.inactive];
  if (active.length === 0) {
    const why =
      keep.length > 0 ? 'no service is in an active profile; choose one with --profile' : 'there is no service';
    if (!mayBeEmpty) loaded.tree.fail(`nothing to deploy: ${why}`);
    warn('nothing to deploy', listed.node, why);
  }
  if (Math.max(active.length, keep.length) > MAX_SERVICES_PER_STACK) {
    listed.node.failAtKey(`there are more than the limit of ${MAX_SERVICES_PER_STACK} services`);
  }
  for (const name of keep) listed.check(ServiceName, name);

  const known = new Set([...active.map(([name]) => name), ...keep]);
  const containerNames = containerNamesOf(listed.node);
  const drafts = new Map<string, Draft>();
  const builds: Draft['builds'] = {};
  for (const [name, service] of active) {
    const owner = `service ${service.check(ServiceName, name)}`;
    const container = { image: '' };
    const spec: ServiceSpec = { name, mode: 'replicated', task: { container, placement: {} } };
    const stack = loaded.name;
    const draft: Draft = {
      stack,
      project,
      known,
      containerNames,
      service,
      spec,
      container,
      builds,
      loaded,
      warn: (field, message) => warn(owner, field.node, message),
    };
    await applyRows(draft);
    drafts.set(name, draft);
  }
  applyLinks(listed.node, drafts);
  for (const [name, { service }] of drafts) warnUnapplied(`service ${name}`, service);
  const services = [...drafts.values()].map(({ spec }) => spec);
  checkNoNearCycle(listed.node);
  // Secrets, configs and models need no warning of their own: each service that uses one has had it.
  for (const kind of ['network', 'volume']) {
    for (const [key, resource] of project.get(`${kind}s`)?.entries ?? []) warnUnapplied(`${kind} ${key}`, resource);
  }
  // The round trip drops the fields that are `undefined`, and orders the keys.
  const stack: StackSpec = JSON.parse(canonicalJson({ name: loaded.name, services, keep }));
  return { stack, directory: loaded.directory, project: loaded, builds, warnings: [...warnings] };
}

function containerNamesOf(services: Node): Map<string, string> {
  const owners = new Map<string, string>();
  for (const [name, service] of services.entries) {
    const given = service.get('container_name');
    if (!given) continue;
    if (owners.has(given.text)) given.fail(`the service ${owners.get(given.text)} has the same container_name`);
    owners.set(given.text, name);
  }
  return owners;
}

async function applyRows(draft: Draft): Promise<void> {
  const { node } = draft.service;
  if (!node.get('image') && !node.get('build'))
    node.failAtKey('Berth runs only containers, and this service has no "image" and no "build"');
  for (const [path, row] of Object.entries(ROWS)) {
    const field = draft.service.at(path);
    if (!field || field.node.data === null) continue;
    await row(field, draft);
    // Validates after each row, so that an error points at the key that caused it.
    field.check(ServiceSpec, draft.spec);
  }
  applyTemplates(draft);
}
