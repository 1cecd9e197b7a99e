// Secrets, configs and binds.
import type { ObjectChange } from '../../../shared/api/secrets.ts';
import { FILE_LIMITS, type ObjectKind, treeOf } from '../../../shared/model/secrets.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { objectViews, putObject, removeObject } from '../../core/secrets/objects.ts';
import { locate } from '../../workers/secrets/locate.ts';
import { fileForNode } from '../../workers/secrets/task-files.ts';
import { sealTree } from '../../workers/secrets/vault.ts';
import type { ApiParts, ApiRequest, Handlers } from '../context.ts';

export function secretRoutes(parts: Pick<ApiParts, 'loop' | 'dispatcher' | 'vault'>) {
  const { loop, vault } = parts;

  function put(kind: ObjectKind, request: ApiRequest<`PUT /v1/${ObjectKind}s/:name`>): Promise<ObjectChange> {
    const { params, body, token } = request;
    const bytes = Buffer.from(body.base64, 'base64');
    if (bytes.length > FILE_LIMITS.bytes) throw new InputError(`a ${kind} may have ${formatBytes(FILE_LIMITS.bytes)}`);
    const sealed = sealTree(vault, treeOf(bytes));
    return loop.submit((tx) => putObject(tx, { kind, name: params.name }, sealed, token.name));
  }

  return {
    'GET /v1/secrets': () => loop.read((state) => objectViews(state, 'secret')),
    'GET /v1/configs': () => loop.read((state) => objectViews(state, 'config')),

    'PUT /v1/secrets/:name': (request) => put('secret', request),
    'PUT /v1/configs/:name': (request) => put('config', request),

    'DELETE /v1/secrets/:name': ({ params: { name }, token }) =>
      loop.submit((tx) => removeObject(tx, { kind: 'secret', name }, token.name)),
    'DELETE /v1/configs/:name': ({ params: { name }, token }) =>
      loop.submit((tx) => removeObject(tx, { kind: 'config', name }, token.name)),

    'POST /v1/locate': ({ body }) => locate(parts, body),

    'GET /v1/node/tasks/:id/files/:index': ({ params, node }) =>
      loop.read((state) => fileForNode(state, vault, node, params)),
  } satisfies Partial<Handlers>;
}
