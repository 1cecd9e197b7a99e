import { canonical, type Draft, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { volumes as mountVolumes } from './mounts.ts';

function looseVolumes(field: Field, { project, container }: Draft): string[] | undefined {
  const sources = field.items.flatMap((item) => {
    const key = item.get('type')?.text === 'volume' ? item.get('source')?.text : undefined;
    const volume = key === undefined ? undefined : project.get('volumes')?.get(key);
    if (volume?.at('x-berth.sticky')?.node.data !== false) return [];
    const mount = container.mounts?.find(({ target }) => target === item.get('target')?.text);
    return (mount?.type === 'volume' || mount?.type === 'host-volume') && mount.source ? [mount.source] : [];
  });
  return canonical(sources, String);
}

/** By target. A volume's `true` is here too, where it overrules the service's `false`. */
function stickyMounts(field: Field, { project, service }: Draft): Record<string, boolean> | undefined {
  const isLifted = service.node.get('x-berth')?.get('sticky')?.data === false;
  const entries = field.items.flatMap((item): [string, boolean][] => {
    const key = item.get('type')?.text === 'volume' ? item.get('source')?.text : undefined;
    const ofVolume = key !== undefined && project.get('volumes')?.get(key)?.at('x-berth.sticky')?.node.data === true;
    const sticky = item.at('x-berth.sticky')?.node.data ?? ((ofVolume && isLifted) || undefined);
    return typeof sticky === 'boolean' ? [[item.get('target')?.text ?? '', sticky]] : [];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

// Stickiness is placement, so that lifting a pin recreates no container.

export const sticky: Row = (field, { spec }) => {
  if (field.node.data === false) spec.task.placement.sticky = false;
};

export const volumes: Row = async (field, draft) => {
  await mountVolumes(field, draft);
  const { placement } = draft.spec.task;
  const shared = field.items.filter((item) => item.at('x-berth.multi_writer')?.on);
  placement.looseVolumes = looseVolumes(field, draft);
  placement.stickyMounts = stickyMounts(field, draft);
  placement.multiWriter = canonical(
    shared.map((item) => item.get('target')?.text ?? ''),
    String,
  );
};
