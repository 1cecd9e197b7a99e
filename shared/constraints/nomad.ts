// Nomad's spellings of targets, for the hint that an error gives.

/** The targets whose names differ by more than their prefix. */
const RENAMED = new Map([
  ['node.unique.id', 'node.id'],
  ['node.unique.name', 'node.name'],
  ['attr.unique.hostname', 'node.hostname'],
  ['attr.unique.network.ip-address', 'node.ip'],
  ['attr.unique.storage.bytestotal', 'node.attr.disk.total'],
  ['attr.cpu.arch', 'node.platform.arch'],
  ['attr.kernel.arch', 'node.platform.arch'],
  ['attr.cpu.numcores', 'node.attr.cpu.cores'],
  ['attr.cpu.modelname', 'node.attr.cpu.model'],
  ['attr.memory.totalbytes', 'node.attr.memory.total'],
  ['attr.driver.docker.version', 'node.attr.engine.version'],
  ['device.ids', 'device.id'],
]);

/** Berth's name for a target as Nomad spells it, with or without `${…}`. Undefined if it isn't one of Nomad's. */
export function fromNomad(written: string): string | undefined {
  const name = /^\$\{(.*)\}$/.exec(written)?.[1] ?? written;
  const renamed =
    RENAMED.get(name) ?? name.replace(/^attr\./, 'node.attr.').replace(/^(node\.)?meta\./, 'node.labels.');
  return renamed !== written && /^(node|device)\.[\w./-]+$/.test(renamed) ? renamed : undefined;
}
