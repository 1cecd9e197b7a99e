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

// Stickiness is placement, so that lifting a pin recreates no container.

export const sticky: Row = (field, { spec }) => {
  if (field.node.data === false) spec.task.placement.sticky = false;
};

export const volumes: Row = async (field, draft) => {
  await mountVolumes(field, draft);
  draft.spec.task.placement.looseVolumes = looseVolumes(field, draft);
};
