// Reads the secrets and configs that a Compose project supplies itself, from files, variables or inline text.
import type { Stats } from 'node:fs';
import { contentKey, FILE_LIMITS, type FileMount, treeOf } from '../../../shared/model/secrets.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { Node } from '../../compose/tree.ts';
import type { Purpose } from '../preparation.ts';
import { type Attachments, shownPath } from './attachments.ts';
import { type Access, type ReadTree, readTree, TOO_LARGE, Unsendable } from './read-tree.ts';

/**
 * Normalises permissions, so that checkouts with different owners or umasks give the same version. An executable stays
 * executable, as under Compose.
 */
function readOnlyForAll(found: Stats): Access {
  return { mode: found.isDirectory() || found.mode & 0o100 ? 0o555 : 0o444 };
}

function fromText(text: string | undefined): ReadTree {
  if (text === undefined) throw new Unsendable('it is not set');
  if (Buffer.byteLength(text) > FILE_LIMITS.bytes) throw new Unsendable(TOO_LARGE);
  return { tree: treeOf(Buffer.from(text)), strayLinks: [] };
}

/** Where a secret's or config's content comes from, and how messages name it. */
interface Origin {
  at: Node;
  shown: string;
  read(): ReadTree | Promise<ReadTree>;
}

function originOf(declared: Node, env: ReadonlyMap<string, string>): Origin {
  const [file, variable, content] = [declared.get('file'), declared.get('environment'), declared.get('content')];
  if (file) return { at: file, shown: shownPath(file), read: () => readTree(file.text, readOnlyForAll) };
  if (variable)
    return { at: variable, shown: `the variable ${variable.shown()}`, read: () => fromText(env.get(variable.text)) };
  return { at: content ?? declared, shown: 'the content', read: () => fromText(content?.text ?? '') };
}

/** Adds the stack's own secrets and configs to `attachments`. An offline plan only warns of one that can't be read. */
export async function packObjects(
  { stack, project }: LocalStack,
  attachments: Attachments,
  purpose: Purpose,
): Promise<void> {
  const own = stack.services
    .flatMap(({ task }) => task.container.files ?? [])
    .filter(({ external, version }) => !external && !version);
  for (const [key, { kind, name }] of new Map<string, FileMount>(own.map((file) => [contentKey(file), file]))) {
    const { at, shown, read } = originOf(project.tree.get(`${kind}s`)?.get(name) ?? project.tree, project.env);
    try {
      const found = await read();
      attachments.add(new Map([[key, found.tree]]));
      attachments.warnOfLinks(at, found);
    } catch (error) {
      if (!(error instanceof Unsendable)) throw error;
      const message = `can't send ${shown}: ${error.message}`;
      if (purpose !== 'offline-plan') at.fail(message);
      attachments.warn(at, message);
    }
  }
}
