// Opens a task's secrets, configs and copied binds for its node, and expands those that are templates.
import { FILE_LIMITS, type FileMount, type ObjectKind, sizeOf, type Tree } from '../../../shared/model/secrets.ts';
import { expandTemplates, type TemplateContext } from '../../../shared/model/templates.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { hasEnded, isWanted } from '../../core/state/queries.ts';
import type { Node, Task } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { templateContextOf, withTemplatesExpanded } from '../../dispatcher/templates.ts';
import type { Vault } from './vault.ts';
import { openTree } from './vault.ts';

type Open = (file: FileMount) => Tree;

const textOf = (base64: string): string => Buffer.from(base64, 'base64').toString();

function tooLarge({ kind, name }: FileMount): InputError {
  return new InputError(`the ${kind} ${name} expands to more than ${formatBytes(FILE_LIMITS.bytes)}`);
}

/** The template functions `secret`, `config` and `env`. A template can quote only what its own task is given. */
function functionsFor(task: Task, template: FileMount, open: Open): NonNullable<TemplateContext['functions']> {
  const { files = [], environment = {} } = withTemplatesExpanded(task);
  const texts = new Map<FileMount, string>();
  let quotedLength = 0;
  const counted = (text: string): string => {
    quotedLength += text.length;
    if (quotedLength > FILE_LIMITS.bytes) throw tooLarge(template);
    return text;
  };
  const quote = (kind: ObjectKind, name: string): string => {
    const targets = [name, `${kind === 'secret' ? '/run/secrets' : ''}/${name}`];
    const ofKind = files.filter((file) => file.kind === kind);
    const file = ofKind.find(({ target }) => targets.includes(target)) ?? ofKind.find((each) => each.name === name);
    const [top] = file && !texts.has(file) ? open(file) : [];
    if (file && top?.type === 'file') texts.set(file, textOf(top.base64));
    const text = file && texts.get(file);
    if (text !== undefined) return counted(text);
    throw new InputError(
      `the ${template.kind} ${template.name} quotes the ${kind} ${name}, and the service is given no such file`,
    );
  };
  return {
    secret: (name) => quote('secret', name),
    config: (name) => quote('config', name),
    env: (name) => counted((Object.hasOwn(environment, name) && environment[name]) || ''),
  };
}

function expanded(state: State, node: Node, task: Task, file: FileMount, open: Open): Tree {
  const { hostname, fingerprint } = node;
  const seen = { hostname, platform: fingerprint.platform };
  const base = templateContextOf({ ...task, grants: { ...task.grants, node: task.grants?.node ?? seen } });
  const context: TemplateContext = {
    ...base,
    Service: { ...base.Service, Labels: state.services.get(task.spec.service)?.labels ?? {} },
    functions: functionsFor(task, file, open),
  };
  const tree = open(file).map((entry) =>
    entry.type === 'file'
      ? { ...entry, base64: Buffer.from(expandTemplates(textOf(entry.base64), context)).toString('base64') }
      : entry,
  );
  if (sizeOf(tree) > FILE_LIMITS.bytes) throw tooLarge(file);
  return tree;
}

/** The only way that a file's content leaves the manager: to the node of a live task that mounts it. */
export function fileForNode(state: State, vault: Vault, node: Node, asked: { id: string; index: number }): Tree {
  const task = state.tasks.get(asked.id);
  const file = task?.spec.container.files?.[asked.index];
  if (!task || !file || task.nodeId !== node.id || !isWanted(task) || hasEnded(task)) {
    throw new Refusal('forbidden', `${node.name} has no live task that needs this`);
  }
  const open: Open = ({ kind, name, version = '' }) => {
    const pieces = state.files.piecesOf(version);
    if (!pieces) throw new Refusal('not-found', `the store has lost the ${kind} ${name}; deploy again`);
    return openTree(vault, pieces);
  };
  return file.template ? expanded(state, node, task, file, open) : open(file);
}
