// `berth inspect` and `berth export`: what is deployed, from where and by whom.

import type { QueryOf } from '../../../../shared/api/routes.ts';
import type { Deployed, StackView } from '../../../../shared/api/stacks.ts';
import { sameContent } from '../../../../shared/util/canonical.ts';
import { Refusal } from '../../../../shared/util/errors.ts';
import { releasesOf, revisionsOf } from '../../orchestrator/revisions.ts';
import { findScope, nodeNameOf } from '../../state/find.ts';
import { holdsRoom, isPerNode, isStopped, isWanted } from '../../state/queries.ts';
import type { Release } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { standbyView } from '../standbys.ts';
import { ComposeDocument } from './document.ts';
import { addService } from './service.ts';

function sourceOf(state: State, stack: string): StackView['source'] {
  const source = state.files.tables.source.get(stack)?.source;
  return source ? { host: source.host, files: source.files } : null;
}

export function stackViews(state: State): StackView[] {
  return [...state.servicesByStack.names()].sort().map((name) => ({
    name,
    services: [...state.servicesByStack.of(name).keys()].map((service) => service.slice(name.length + 1)).sort(),
    source: sourceOf(state, name),
  }));
}

/** The services that these name but that are not deployed, as those of an inactive profile. A file has to have them. */
function addMissingServices(file: ComposeDocument, releases: Release[]): void {
  for (const { dependsOn = [], task } of releases) {
    const { near = [], awayFrom = [] } = task.placement;
    const names = [
      ...dependsOn.map(({ service }) => service),
      ...[...near, ...awayFrom].map((name) => file.shortName(name)),
    ];
    for (const name of names)
      if (!file.services.has(name)) file.services.set(name, { image: 'none', profiles: ['not-deployed'] });
  }
}

/** A stack or one service, as it is now or as a revision had it. */
export function deployedView(
  state: State,
  query: QueryOf<'GET /v1/export'>,
  values: 'masked' | 'whole',
  nowMs: number,
): Omit<Deployed, 'yaml'> {
  const { stack, service } = findScope(state, query.of);
  const own = (releases: Release[] = []): Release[] =>
    releases.filter(({ name }) => !service || `${stack}_${name}` === service.name);
  const revisions = revisionsOf(state, stack);
  const asked = revisions.find(({ number }) => number === query.revision);
  const all = query.revision === undefined ? releasesOf(state, stack) : (asked?.releases ?? []);
  const releases = own(all);
  if (releases.length === 0)
    throw new Refusal(
      'not-found',
      `${service?.name ?? stack} has no revision ${query.revision}; "berth history ${stack}" lists them`,
    );
  // A service's revision is the last one that changed it.
  const revision =
    asked ?? revisions.findLast((each, at) => !sameContent(own(each.releases), own(revisions[at - 1]?.releases)));

  const file = new ComposeDocument(stack, values === 'masked');
  const services = releases.map((release) => {
    const name = `${stack}_${release.name}`;
    const now = state.services.get(name);
    const { container, placement, imageDigest = null } = release.task;
    // A file without a count keeps the one that is deployed, and a count of 1 would part the service from its stack.
    const isDefault = release.replicas === 1 && (now?.replicas ?? 1) === 1 && !now?.asksForReplicas;
    const hasCount = !isPerNode(release) && !isDefault;
    const projectNode = state.nodes.get(placement.projectNodeId)?.name ?? placement.projectNodeId;
    addService(file, { ...release, replicas: hasCount ? release.replicas : undefined }, { stack: all, projectNode });
    const tasks = asked ? [] : state.tasksOf(name).filter((task) => isWanted(task) && holdsRoom(task));
    const nodes = [...new Set(tasks.map(({ nodeId }) => nodeNameOf(state, nodeId)))].sort();
    const standby = now && !asked ? standbyView(state, now, nowMs) : null;
    return { name, image: container.image, imageDigest, stopped: now !== undefined && isStopped(now), nodes, standby };
  });
  if (!service) addMissingServices(file, releases);
  return {
    stack,
    source: sourceOf(state, stack),
    revision: revision?.number ?? null,
    time: revision ? new Date(revision.atMs).toISOString() : null,
    actor: revision?.actor ?? null,
    cause: revision?.cause ?? null,
    services,
    masked: values === 'masked',
    compose: file.toJson(),
  };
}
