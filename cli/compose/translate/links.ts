// Applies the keys by which one service affects another: links, aliases and shared namespaces.
import { hasTemplates } from '../../../shared/model/templates.ts';
import { checkNoCycle } from '../resolve/check.ts';
import type { Node } from '../tree.ts';
import { canonical, type Draft } from './draft.ts';
import type { Field } from './field.ts';

interface Link {
  from: Draft;
  to: Draft;
  alias: string;
  field: Field;
}

/** A container's `container_name` and `hostname`. Docker's DNS resolves these too, and Compose files rely on that. */
function ownNames({ container: { settings } }: Draft): string[] {
  return [settings?.containerName ?? '', settings?.hostname ?? ''].filter((name) => name && !hasTemplates(name));
}

function linksOf(drafts: Map<string, Draft>): Link[] {
  return [...drafts.values()].flatMap((from) =>
    (from.service.get('links')?.items ?? []).flatMap((field) => {
      const [name = '', alias = name] = field.text.split(':');
      const to = drafts.get(name);
      return to ? [{ from, to, alias, field }] : [];
    }),
  );
}

/** Adds an alias that only this service resolves. */
function addOwnLink({ container, stack }: Draft, to: Draft, alias: string): void {
  const links = [...(container.settings?.externalLinks ?? []), `${stack}_${to.spec.name}:${alias}`];
  container.settings = { ...container.settings, externalLinks: canonical(links, String) };
}

/**
 * Adds containers' own names and links' aliases to the networks. An alias that would lead to two services is resolved
 * only for the service that links.
 */
function addNames(drafts: Map<string, Draft>): void {
  const links = linksOf(drafts);
  const owners = new Map<string, Set<Draft>>();
  const claim = (name: string, draft: Draft): void => void owners.set(name, (owners.get(name) ?? new Set()).add(draft));
  for (const draft of drafts.values()) {
    // A network with no alias at all is one that `network_mode` names, and gets no names.
    for (const network of draft.container.networks?.filter(({ aliases }) => aliases.length > 0) ?? []) {
      network.aliases.push(...ownNames(draft));
      for (const alias of network.aliases) claim(alias, draft);
    }
  }
  for (const { alias, to } of links) claim(alias, to);
  for (const { from, to, alias, field } of links) {
    const joined = new Set(from.container.networks?.map(({ name }) => name));
    const common = to.container.networks?.filter(({ name }) => joined.has(name)) ?? [];
    const refuse = (why: string): void => from.warn(field, `links: ${field.node.shown()} is not applied, since ${why}`);
    if (common.length === 0) refuse('the two services have no network in common');
    else if (alias !== to.spec.name && (owners.get(alias)?.size ?? 0) > 1) addOwnLink(from, to, alias);
    else for (const network of common) network.aliases.push(alias);
  }
  for (const { container } of drafts.values()) {
    for (const network of container.networks ?? []) network.aliases = canonical(network.aliases, String) ?? [];
  }
}

/** Makes an IPC namespace `shareable` if another service joins it, since Docker refuses to share it otherwise. */
function shareIpc(drafts: Map<string, Draft>): void {
  for (const { stack, service, container } of drafts.values()) {
    const owner = container.shares?.ipc && drafts.get(container.shares.ipc.slice(stack.length + 1));
    if (!owner || owner.container.shares?.ipc) continue;
    const mode = owner.container.settings?.ipcMode ?? 'shareable';
    if (mode === 'private' || mode === 'none')
      service.get('ipc')?.node.fail(`the service ${owner.spec.name} has "ipc: ${mode}"; make that "shareable"`);
    owner.container.settings = { ...owner.container.settings, ipcMode: mode };
  }
}

/** The loader refuses cycles of `service:` references. This also catches those that go through a `container_name`. */
function checkNoSharingCycle(services: Node, drafts: Map<string, Draft>): void {
  const byNode = new Map([...drafts.values()].map((draft) => [draft.service.node, draft]));
  const ownersOf = (node: Node): [string, Node][] => {
    const { stack = '', container } = byNode.get(node) ?? {};
    const { network, pid, ipc, volumesFrom = [] } = container?.shares ?? {};
    const names = [network, pid, ipc, ...volumesFrom.map(({ service }) => service)];
    return names.flatMap((name) => (name ? [[name.slice(stack.length + 1), node]] : []));
  };
  checkNoCycle(services, ownersOf, "services share each other's containers in a cycle");
}

/** `drafts` is keyed by each service's name in the file. */
export function applyLinks(services: Node, drafts: Map<string, Draft>): void {
  checkNoSharingCycle(services, drafts);
  addNames(drafts);
  shareIpc(drafts);
}
