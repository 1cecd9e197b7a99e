import { expect } from 'vitest';
import { toStackSpec } from '../../../../cli/compose/index.ts';
import { withProjectBinds } from '../../../../cli/deploy/binds/prepare.ts';
import { ManagerApi } from '../../../../shared/client/api.ts';
import { StackSpec } from '../../../../shared/model/spec.ts';
import { InputError } from '../../../../shared/util/errors.ts';
import { load } from '../../compose/project.ts';

export const N1 = { id: 'id-1', name: 'n1' };

/** A project as a deploy would send it from `node`. `arrange` is given its folder before anything is read. */
export async function complete(files, { node = null, elsewhere = [], purpose = 'deploy', arrange, ...options } = {}) {
  const project = await load(files, options);
  arrange?.(project.dir);
  const call = async () =>
    purpose === 'offline-plan' ? expect.unreachable() : { node, elsewhere, folders: [], hostPaths: {} };
  const { stack, warnings } = await withProjectBinds(
    { api: new ManagerApi({ call }) },
    await toStackSpec(project),
    purpose,
  );
  StackSpec.parse(stack);
  return { ...stack.services[0].task, stack, contents: stack.contents, warnings, dir: project.dir };
}

export async function refused(files, options) {
  const error = await complete(files, options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  return error.message;
}

export const textOf = ({ base64 }) => Buffer.from(base64, 'base64').toString();
