import { z } from 'zod';
import { LocateRequest, Location, ObjectChange, ObjectRequest, ObjectView } from '../../../shared/api/secrets.ts';
import { FILE_LIMITS, ObjectKind, ObjectName, Tree, treeOf } from '../../../shared/model/files.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { objectViews, putObject, removeObject } from '../../core/secrets/objects.ts';
import { locate } from '../../workers/secrets/locate.ts';
import { sealTree } from '../../workers/secrets/seal.ts';
import { fileForNode } from '../../workers/secrets/task-files.ts';
import { type Api, type ApiParts, NODE, READ } from '../context.ts';

const params = z.object({ name: ObjectName });

function objectRoutes(api: Api, { loop, vault }: ApiParts, kind: ObjectKind): void {
  api.get(
    `/v1/${kind}s`,
    {
      config: READ,
      schema: { summary: `List the external ${kind}s, without contents`, response: { 200: z.array(ObjectView) } },
    },
    () => loop.read((state) => objectViews(state, kind)),
  );

  api.put(
    `/v1/${kind}s/:name`,
    {
      schema: {
        summary: `Create an external ${kind}, or a new version of it`,
        params,
        body: ObjectRequest,
        response: { 200: ObjectChange },
      },
    },
    ({ params: { name }, body, token }) => {
      const bytes = Buffer.from(body.base64, 'base64');
      if (bytes.length > FILE_LIMITS.bytes)
        throw new InputError(`a ${kind} may have ${formatBytes(FILE_LIMITS.bytes)}`);
      const sealed = sealTree(vault, treeOf(bytes));
      return loop.submit((tx) => putObject(tx, { kind, name }, sealed, token.name));
    },
  );

  api.delete(
    `/v1/${kind}s/:name`,
    { schema: { summary: `Remove an external ${kind} that no service uses`, params, response: { 200: ObjectView } } },
    ({ params: { name }, token }) => loop.submit((tx) => removeObject(tx, { kind, name }, token.name)),
  );
}

export function fileRoutes(api: Api, parts: ApiParts): void {
  const { loop, vault } = parts;
  for (const kind of ObjectKind.options) objectRoutes(api, parts, kind);

  api.post(
    '/v1/locate',
    { schema: { summary: 'Tell which node the asking machine is', body: LocateRequest, response: { 200: Location } } },
    ({ body }) => locate(parts, body),
  );

  api.get(
    '/v1/node/tasks/:id/files/:index',
    {
      config: NODE,
      schema: {
        summary: 'For an agent: a secret, config or bind of one of its tasks',
        params: z.object({ id: z.string(), index: z.coerce.number().int().nonnegative() }),
        response: { 200: Tree },
      },
    },
    ({ params, node }) => loop.read((state) => fileForNode(state, vault, node, params)),
  );
}
