// `node relay.js SOCKET ADDRESS PORT`, on a lab's hub: brings an API to a unix socket.
// The lab's own `forward` leaves Nagle's algorithm on, which can hold a request back for 40 ms.
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';

const [socket, host, port] = process.argv.slice(2);

createServer((client) => {
  pipeline(client, connect({ host, port: Number(port), noDelay: true }), client, () => undefined);
}).listen(socket);
