import type { Mount } from './mount.ts';
import type { ContainerSpec } from './spec.ts';
import { hasTemplates } from './templates.ts';

/** `key` is the Compose key that the text came from, and `name` is the entry's name below that key. */
type Rewrite = (text: string, key: 'environment' | 'hostname' | 'volumes', name?: string) => string;

function mapValues(map: Record<string, string>, change: (value: string, name: string) => string): typeof map {
  return Object.fromEntries(Object.entries(map).map(([name, value]) => [name, change(value, name)]));
}

function rewriteMount(mount: Mount, change: (text: string) => string): Mount {
  const moved = { ...mount, target: change(mount.target) };
  if (moved.type === 'bind') return { ...moved, source: change(moved.source) };
  if (moved.type !== 'volume') return moved;
  const { source, labels, driverOptions } = moved;
  return {
    ...moved,
    ...(source && { source: change(source) }),
    ...(labels && { labels: mapValues(labels, change) }),
    ...(driverOptions && { driverOptions: mapValues(driverOptions, change) }),
  };
}

/** Rewrites each text in which Swarm expands templates. */
export function rewriteTemplated(container: ContainerSpec, rewrite: Rewrite): ContainerSpec {
  const { environment, settings, mounts } = container;
  return {
    ...container,
    ...(environment && { environment: mapValues(environment, (value, name) => rewrite(value, 'environment', name)) }),
    ...(settings?.hostname && { settings: { ...settings, hostname: rewrite(settings.hostname, 'hostname') } }),
    ...(mounts && { mounts: mounts.map((mount) => rewriteMount(mount, (text) => rewrite(text, 'volumes'))) }),
  };
}

export function usesTemplates(container: ContainerSpec): boolean {
  let isFound = false;
  rewriteTemplated(container, (text) => {
    isFound ||= hasTemplates(text);
    return text;
  });
  return isFound;
}
