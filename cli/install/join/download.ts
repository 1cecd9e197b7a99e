// The part of the join script that runs under Node, before Berth is on the machine. It reads a token on stdin, checks
// the manager's certificate against it, and unpacks the manager's program in the folder that its argument names.
import { text } from 'node:stream/consumers';
import { decodeToken } from '../../../shared/api/token.ts';
import { ManagerApi } from '../../../shared/client/api.ts';
import { ManagerClient } from '../../../shared/client/client.ts';
import { flush, unpack } from '../../../shared/program/archive.ts';
import { messageOf } from '../../../shared/util/errors.ts';

try {
  const [, , folder = ''] = process.argv;
  const api = new ManagerApi(new ManagerClient(decodeToken(await text(process.stdin))));
  await unpack(await api.download('GET /v1/join/program'), folder);
  await flush(folder);
  process.exit(0);
} catch (error) {
  process.stderr.write(`error: can't fetch Berth: ${messageOf(error)}\n`);
  process.exit(1);
}
