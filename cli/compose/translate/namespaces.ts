// Translates the keys that can share another container's namespaces or volumes.
import { ContainerName, type Shares } from '../../../shared/model/settings.ts';
import { didYouMean } from '../tree.ts';
import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';

export const MODES = ['host', 'bridge', 'none'];
const CNI_MODE = /^cni\/[a-zA-Z0-9][\w.-]*$/;
const NETWORK_NAME = /^[a-zA-Z0-9][\w.-]*$/;

/** Whose namespace or volumes are shared: a service by its full name, or a container from outside this file. */
type Owner = { service: string } | { container: string };

/** `container:NAME` is taken as the service that has that `container_name`, so that the two are placed together. */
function ownerOf(kind: string, name: string, field: Field, { stack, spec, containerNames }: Draft): Owner {
  const service = kind === 'service' ? name : containerNames.get(name);
  if (service === undefined) return { container: field.check(ContainerName, name) };
  if (service === spec.name || service === '') field.node.fail('expected the name of another service');
  return { service: `${stack}_${service}` };
}

/**
 * Records a namespace that is shared with another service, and returns undefined. Any other mode is returned for
 * Docker.
 */
function modeOf(key: Exclude<keyof Shares, 'volumesFrom'>, field: Field, draft: Draft): string | undefined {
  const [, kind, name = ''] = /^(service|container):(.*)$/s.exec(field.text) ?? [];
  if (!kind) return field.text;
  const owner = ownerOf(kind, name, field, draft);
  if ('container' in owner) return field.text;
  draft.container.shares = { ...draft.container.shares, [key]: owner.service };
  return undefined;
}

export const networkMode: Row = (field, draft) => {
  const { container } = draft;
  const mode = modeOf('network', field, draft);
  if (mode === undefined || MODES.includes(mode) || CNI_MODE.test(mode) || mode.startsWith('container:')) {
    container.networkMode = mode;
  } else if (mode === 'default') {
    container.networkMode = 'bridge';
  } else if (NETWORK_NAME.test(mode) && !didYouMean(mode, MODES)) {
    // To Docker, any other word is the name of a network that exists.
    container.networks = [{ name: mode, external: true, aliases: [] }];
  } else {
    const known = `${MODES.join(', ')}, service:NAME, container:NAME, cni/NAME or a network's name`;
    field.node.fail(`expected ${known}${didYouMean(mode, MODES)}`);
  }
};

export function sharesNetwork({ container: { shares, networkMode } }: Draft): boolean {
  return shares?.network !== undefined || Boolean(networkMode?.startsWith('container:'));
}

/** Warns about a key that Docker refuses for a container in another container's network namespace. */
export function warnOfSharedNetwork(key: string, field: Field, { warn }: Draft): void {
  warn(field, `${key} is not applied, since the network is another container's; set it there`);
}

function namespace(key: 'pid' | 'ipc', words: string[]): Row {
  return (field, draft) => {
    const mode = modeOf(key, field, draft);
    if (mode === undefined) return;
    if (!words.includes(mode) && !mode.startsWith('container:'))
      field.node.fail(`expected ${words.join(', ')}, service:NAME or container:NAME${didYouMean(mode, words)}`);
    draft.container.settings = { ...draft.container.settings, [`${key}Mode`]: mode };
  };
}

export const pid = namespace('pid', ['host']);
export const ipc = namespace('ipc', ['host', 'private', 'shareable', 'none']);

export const volumesFrom: Row = (field, draft) => {
  const { container } = draft;
  const all = field.items.map((item) => {
    const [, kind = 'service', name, access] = /^(?:(container):)?([^:]+)(?::(ro|rw))?$/.exec(item.text) ?? [];
    if (!name) return item.node.fail('expected SERVICE or container:NAME, with :ro or :rw if any');
    return { ...ownerOf(kind, name, item, draft), readOnly: access === 'ro' || undefined };
  });
  const [services, containers] = [all.filter((each) => 'service' in each), all.filter((each) => 'container' in each)];
  if (services.length > 0) container.shares = { ...container.shares, volumesFrom: canonical(services) };
  if (containers.length > 0) container.settings = { ...container.settings, volumesFrom: canonical(containers) };
};
