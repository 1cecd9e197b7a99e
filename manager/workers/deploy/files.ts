// The step of a deploy that takes in a stack's secrets, configs and copied binds.
import { contentKey, FILE_LIMITS, type FileMount, sizeOf } from '../../../shared/model/secrets.ts';
import type { ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { taskSpecsOfStack } from '../../core/images/uses.ts';
import { describeMissing, keepVersion, type Sealed } from '../../core/secrets/objects.ts';
import type { State } from '../../core/state/state.ts';
import { sealTree } from '../secrets/vault.ts';
import type { DeployParts, Preparation } from './prepare.ts';

function externalVersion(state: State, service: string, { kind, name }: FileMount): string {
  if (kind === 'bind') throw new InputError(`${service}: a bind can't be external`);
  const object = state.files.object(kind, name);
  if (object) return object.version;
  const command = `berth secret create ${kind === 'config' ? '--config ' : ''}${name} FILE`;
  throw new Refusal('not-found', `${service}: ${describeMissing(state, { kind, name })} ("${command}" makes it)`);
}

/**
 * An exported Compose file has no contents, and names the versions that the cluster holds for the stack. The file gets
 * its stored name back: an export has to rename one of two versions that are in use under the same name.
 */
function storedFile(state: State, stack: string, service: string, file: FileMount): FileMount {
  const { kind, name, target, version } = file;
  const same = taskSpecsOfStack(state, stack)
    .flatMap(({ container }) => container.files ?? [])
    .filter((each) => each.version === version && each.kind === kind);
  const stored = same.find((each) => each.name === name) ?? same.find((each) => each.target === target);
  if (same.length > 0) return { ...file, name: stored?.name ?? name };
  const wayOut = 'replace its "x-berth.version" with where the content is, as in the original Compose file';
  throw new Refusal(
    'not-found',
    `${service}: the stack ${stack} doesn't have that version of the ${kind} ${name}; ${wayOut}`,
  );
}

/**
 * Seals the files' contents and takes them out of the stack. Each mount gets the version of its file in their place.
 */
export async function sealFiles(
  { vault, loop }: Pick<DeployParts, 'vault' | 'loop'>,
  sent: StackSpec,
): Promise<Preparation> {
  const { contents = {}, ...stack } = sent;
  if (!stack.services.some(({ task }) => task.container.files)) return { stack };
  if (sizeOf(Object.values(contents).flat()) > FILE_LIMITS.stackBytes) {
    throw new InputError(`a stack's files may have ${formatBytes(FILE_LIMITS.stackBytes)} in all`);
  }
  const sealed = new Map<string, Sealed>();
  const withVersion = (state: State, service: string, file: FileMount): FileMount => {
    if (file.external) return { ...file, version: externalVersion(state, service, file) };
    const key = contentKey(file);
    const tree = contents[key];
    if (!tree && file.version) return storedFile(state, stack.name, service, file);
    if (!tree) throw new InputError(`${service}: "contents" has no ${key}`);
    const known = sealed.get(key) ?? sealTree(vault, tree);
    sealed.set(key, known);
    return { ...file, version: known.version };
  };
  const versioned = (state: State, service: ServiceSpec): ServiceSpec => {
    const { task } = service;
    const name = `${stack.name}_${service.name}`;
    const files = task.container.files?.map((file) => withVersion(state, name, file));
    return files ? { ...service, task: { ...task, container: { ...task.container, files } } } : service;
  };
  const services = await loop.read((state) => stack.services.map((service) => versioned(state, service)));
  return {
    stack: { ...stack, services },
    record({ state }) {
      for (const { pieces } of sealed.values()) keepVersion(state, pieces);
    },
  };
}
