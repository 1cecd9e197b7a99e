import { posix } from 'node:path';
import type { Context } from '../context.ts';
import { type Literal, Node } from '../tree.ts';
import { mountExtension } from './extension.ts';
import { dictionary } from './pairs.ts';
import { fileMode, modeBits, size } from './quantities.ts';
import { absolutePath, chain, EXTENSION, flag, list, oneOf, record, type Shape, shortOr, text } from './shapes.ts';

const PROPAGATIONS = ['private', 'rprivate', 'shared', 'rshared', 'slave', 'rslave'];
const CONSISTENCIES = ['cached', 'delegated', 'consistent'];
/** `C:\data` and `C:/data:/data` start with a drive, while `v:/data` names the volume `v`. */
const DRIVE = /^[A-Za-z]:(?=\\|\/[^:]*:\/)/;

/** `[SOURCE:]TARGET[:OPTIONS]` */
function shortVolume(node: Node, context: Context): Literal {
  const drive = DRIVE.exec(node.text)?.[0] ?? '';
  const parts = node.text.slice(drive.length).split(':');
  if (parts.includes('')) node.fail('a part of SOURCE:TARGET:OPTIONS is empty; is a variable not set?');
  if (parts.length > 3) node.fail('too many colons for SOURCE:TARGET:OPTIONS');
  const [first = '', target, optionList] = parts;
  const source = drive + first;
  if (target === undefined) return { type: 'volume', target: source, volume: node.imply({}) };

  const mount: Record<string, Literal | undefined> = { source, target };
  const bind: Record<string, Literal> = {};
  const volume: Record<string, Literal> = {};
  for (const option of optionList?.split(',') ?? []) {
    if (option === 'ro' || option === 'rw') mount.read_only = option === 'ro' || undefined;
    else if (option === 'nocopy') volume.nocopy = true;
    else if (option === 'z' || option === 'Z') bind.selinux = option;
    else if (PROPAGATIONS.includes(option)) bind.propagation = option;
    else if (CONSISTENCIES.includes(option)) mount.consistency = option;
    else context.warnings.add(node.describe(`the unknown option ${node.shown(option)} is not applied`));
  }
  const isBind = drive !== '' || /^([./~]|\\\\)/.test(source);
  return {
    ...mount,
    type: isBind ? 'bind' : 'volume',
    bind: isBind || Object.keys(bind).length > 0 ? bind : undefined,
    volume: !isBind || volume.nocopy ? volume : undefined,
  };
}

const longVolume = record(
  {
    type: oneOf('bind', 'volume', 'tmpfs', 'cluster', 'npipe', 'image'),
    source: text,
    target: text,
    read_only: flag,
    consistency: text,
    bind: record({
      propagation: oneOf(...PROPAGATIONS),
      create_host_path: flag,
      recursive: oneOf('enabled', 'disabled', 'writable', 'readonly'),
      selinux: oneOf('z', 'Z'),
    }),
    volume: record({ labels: dictionary, nocopy: flag, subpath: text }),
    tmpfs: record({ size, mode: modeBits }),
    image: record({ subpath: text }),
    [EXTENSION]: mountExtension,
  },
  { required: ['type', 'target'] },
);

export function cleanPath(path: string): string {
  return posix.normalize(path).replace(/(?<=.)\/$/, '');
}

export const volumeMount: Shape = chain(shortOr(shortVolume, longVolume), (mount, context) => {
  const [source, target] = [mount.get('source'), mount.get('target')];
  const cleaned = mount.set({ target: target?.with(cleanPath(target.text)) });
  if (mount.get('type')?.text !== 'bind') return cleaned;
  if (!source?.text) return mount.fail('a bind mount needs a "source"');
  const path = absolutePath(source.text, context);
  const relative = source.origin.relative || (path !== source.text && !source.text.startsWith('~'));
  return cleaned.set({ source: new Node(path, { ...source.origin, relative }, source.tag) });
});

function shortDevice(node: Node): Literal {
  const [source, target, permissions, ...extra] = node.text.split(':');
  if (!source || extra.length > 0) node.fail('expected SOURCE[:TARGET[:PERMISSIONS]]');
  return { source, target: target || source, permissions: permissions || 'rwm' };
}

export const device: Shape = chain(
  shortOr(shortDevice, record({ source: text, target: text, permissions: text }, { required: ['source'] })),
  (node) => node.defaults({ target: node.get('source') ?? null }),
);

/** The secrets or configs that a service is granted. */
export const grants: Shape = list(
  shortOr(
    (source) => ({ source: source.text }),
    record({ source: text, target: text, uid: text, gid: text, mode: fileMode }, { required: ['source'] }),
  ),
);
