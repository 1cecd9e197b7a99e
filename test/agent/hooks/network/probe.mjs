// node probe.mjs COMMAND JSON: a client or a server in whatever network namespace it is started in. It prints JSON.
import { createSocket } from 'node:dgram';
import { Resolver } from 'node:dns/promises';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import dns from 'dns-packet';

const MAX_LIFE_MS = 900_000;
const GROUP_PORT = 1900;
const print = (value) => console.log(JSON.stringify(value));

/** The body of a page, or else an error's code. */
function get({ host, port = 80, path = '/cgi-bin/who', timeoutMs = 10_000, localAddress }) {
  return new Promise((resolve) => {
    const socket = connect({ host, port, localAddress, timeout: timeoutMs });
    let text = '';
    socket.write(`GET ${path} HTTP/1.0\r\n\r\n`);
    socket
      .on('data', (bytes) => (text += bytes))
      .on('end', () => resolve(text.split('\r\n\r\n')[1]?.trim() ?? 'EMPTY'));
    socket.on('error', ({ code }) => resolve(code)).on('timeout', () => resolve('SILENCE'));
  });
}

async function udp({ host, port, from = 0, size = 1, timeoutMs = 1000, localAddress }) {
  // Connected, so that only an answer from the address that was asked counts.
  const socket = createSocket(host.includes(':') ? 'udp6' : 'udp4').on('error', () => {});
  await once(socket.bind(from, localAddress), 'listening');
  socket.connect(port, host, (error) => error || socket.send(Buffer.alloc(size)));
  const [reply] = await once(socket, 'message', { signal: AbortSignal.timeout(timeoutMs) }).catch(() => ['SILENCE']);
  socket.close();
  return String(reply);
}

function lookUp({ server, name }) {
  const resolver = new Resolver({ timeout: 3000, tries: 1 });
  resolver.setServers([server]);
  return resolver.resolve4(name).then(
    (addresses) => addresses.sort().join(),
    ({ code }) => code,
  );
}

async function lookUpOnTcp({ server, name }) {
  const socket = connect(53, server);
  socket.write(dns.streamEncode({ id: 1, questions: [{ type: 'A', name }] }));
  const [reply] = await once(socket, 'data');
  return dns
    .streamDecode(reply)
    .answers.map(({ data }) => data)
    .sort()
    .join();
}

/** Sends one multicast or broadcast, and gives the answers that come in half a second. */
async function call({ host, from }) {
  const socket = createSocket('udp4');
  const answers = [];
  await once(socket.on('message', (bytes) => answers.push(String(bytes))).bind(0, from), 'listening');
  socket.setBroadcast(true);
  socket.send('?', GROUP_PORT, host);
  await sleep(500);
  socket.close();
  return answers.sort().join(' ');
}

const clients = { get, udp, call, lookUp, lookUpOnTcp };

const commands = {
  async ask(requests) {
    const answers = [];
    for (const { kind, ...request } of requests) answers.push(await clients[kind](request));
    print(answers);
    process.exit();
  },
  /** Asks until its input ends, and counts the answers. */
  async load(requests) {
    const counts = {};
    let isOver = false;
    process.stdin.on('end', () => (isOver = true)).resume();
    print('ready');
    while (!isOver) {
      for (const { kind, ...request } of requests) {
        const answer = await clients[kind](request);
        counts[answer] = (counts[answer] ?? 0) + 1;
      }
      await sleep(30);
    }
    print(counts);
    process.exit();
  },
  /** Holds one connection, and sends each line of its input on it. */
  async talk({ host, port }) {
    const socket = connect(port, host);
    await once(socket, 'connect');
    print('ready');
    process.stdin.pipe(socket);
    for await (const line of createInterface(socket)) print(line);
  },
  /** Answers each datagram and each line with its name and the client's address. */
  async echo({ name, host, port }) {
    const socket = createSocket('udp4').bind(port, host);
    socket.on('message', (_bytes, client) => socket.send(`${name} ${client.address}`, client.port, client.address));
    const server = createServer((client) => {
      client.on('error', () => {});
      client.on('data', (bytes) =>
        /^GET/.test(bytes) ? client.end(`\r\n\r\n${name} ${client.remoteAddress}`) : client.write(`${name}\n`),
      );
    });
    await once(server.listen(port, host ?? '0.0.0.0'), 'listening');
    print('ready');
  },
  /** Answers each `call` with its name. A reply to a task of no shared network would be dropped, so it also lists its callers. */
  async member({ name, group, from }) {
    const callers = new Set();
    const socket = createSocket('udp4').on('message', (_bytes, { port, address }) => {
      callers.add(address);
      socket.send(name, port, address);
    });
    await once(socket.bind(GROUP_PORT), 'listening');
    socket.addMembership(group, from);
    process.stdin.on('end', () => print([...callers].sort())).resume();
    print('ready');
  },
  /** Knows one address, for every name under `.example`. */
  async resolver({ host, address }) {
    const socket = createSocket('udp4').on('message', (bytes, client) => {
      const { id, questions } = dns.decode(bytes);
      const [{ name, type }] = questions;
      const isKnown = name.endsWith('.example');
      const answers = isKnown && type === 'A' ? [{ name, type, data: address }] : [];
      const flags = dns.RECURSION_AVAILABLE | (isKnown ? 0 : 3);
      socket.send(dns.encode({ type: 'response', id, flags, questions, answers }), client.port, client.address);
    });
    await once(socket.bind(53, host), 'listening');
    print('ready');
  },
};

setTimeout(() => process.exit(1), MAX_LIFE_MS).unref();
await commands[process.argv[2]](JSON.parse(process.argv[3]));
