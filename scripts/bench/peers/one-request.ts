// `node one-request.js HOST PORT [lean]`: the least that a command in Node must do to ask a manager something.
// With `lean` it doesn't load Node's public root certificates, as `berth` doesn't.
import { get } from 'node:https';

const [host, port, lean] = process.argv.slice(2);

get({ host, port, path: '/v1/services', rejectUnauthorized: false, ...(lean && { ca: [] }) }, (answer) =>
  answer.resume().on('end', () => process.exit()),
);
