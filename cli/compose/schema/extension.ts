import { CSI_ACCESS_MODES } from '../../../shared/model/csi.ts';
import { count, integer, size } from './quantities.ts';
import { flag, list, mapOf, oneOf, record, type Shape, text } from './shapes.ts';

/** Nothing else reads these keys, so a misspelt one would otherwise do nothing, unnoticed. */
function closed(fields: Record<string, Shape>): Shape {
  return record(fields, { closed: true });
}

const scope = oneOf('service', 'stack');

export const serviceExtension = closed({
  platforms: list(text),
  distinct_hosts: scope,
  distinct_property: list(closed({ key: text, limit: count, scope })),
  near: list(text),
  away_from: list(text),
  strategy: oneOf('spread', 'binpack'),
  priority: integer,
  sticky: flag,
  devices: list(closed({ name: text, count, constraints: list(text), memory: size })),
  schedule: text,
  timezone: text,
  overlap: oneOf('skip', 'replace', 'allow'),
  on_disconnect: oneOf('replace', 'wait', 'stop'),
});

export const volumeExtension = closed({
  host_volume: text,
  csi: closed({
    plugin: text,
    volume_id: text,
    access_mode: oneOf(...CSI_ACCESS_MODES),
    fs_type: text,
    mount_flags: list(text),
    context: mapOf(text),
  }),
  sticky: flag,
});
