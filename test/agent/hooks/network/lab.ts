import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { terminate } from '../../../../scripts/process.ts';
import { eventually } from '../../../support/eventually.ts';
import { HUB, lab } from '../../../support/lab.ts';

const PROBE = fileURLToPath(new URL('./probe.mjs', import.meta.url));
const started = new Set();

/** A place is a host's name, or `{ node, pid }` for a container's network. */
function probeAt(place, command, argument) {
  const probe = [process.execPath, PROBE, command, JSON.stringify(argument)];
  return typeof place === 'string'
    ? [place, probe]
    : [place.node, ['nsenter', '-t', String(place.pid), '-n', ...probe]];
}

/** The answer to each request, asked in order. */
export async function ask(place, ...requests) {
  return JSON.parse(await lab.output(...probeAt(place, 'ask', requests)));
}

/** Starts a probe that goes on, and waits until it is ready. */
export async function begin(place, command, argument) {
  const child = lab.spawn(...probeAt(place, command, argument), { stdio: ['pipe', 'pipe', 'inherit'] });
  started.add(child);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const next = async () => JSON.parse((await lines.next()).value);
  await next();
  return {
    say: (line) => child.stdin.write(`${line}\n`) && next(),
    finish: () => child.stdin.end() && next(),
    kill: () => terminate(child, 'SIGKILL'),
  };
}

/** Records, as text, what passes on a host's cable. `until` waits for a condition on that text, and gives it. */
export async function capture(host, filter) {
  // With the default buffer, which holds eight packets of the default length, a busy machine loses most of a burst.
  const command = [
    'tcpdump',
    '-i',
    host,
    '-nlqA',
    '-s',
    '2000',
    '-B',
    '16384',
    '--immediate-mode',
    '-Z',
    'root',
    `ip and ${filter}`,
  ];
  const child = lab.spawn(HUB, command, { stdio: ['ignore', 'pipe', 'pipe'] });
  started.add(child);
  let [text, errors] = ['', ''];
  child.stdout.on('data', (bytes) => (text += bytes));
  child.stderr.on('data', (bytes) => (errors += bytes));
  await eventually(() => errors.includes('listening on'));
  return {
    until: (condition) => eventually(() => condition(text) && text).finally(() => terminate(child, 'SIGKILL')),
  };
}

export async function endProbes() {
  await Promise.all([...started].map((child) => terminate(child, 'SIGKILL')));
}

export const get = (host, port = 80, more = {}) => ({ kind: 'get', host, port, ...more });
/** For requests that must not get through. */
export const knock = (host, port = 80, more = {}) => get(host, port, { timeoutMs: 400, ...more });
export const udp = (host, port, more = {}) => ({ kind: 'udp', host, port, ...more });
export const lookUp = (server, name) => ({ kind: 'lookUp', server, name });

export function sh(host, script) {
  return lab.output(host, ['sh', '-ec', script]);
}

export function exec({ node, containerId }, script) {
  return lab.docker(node, 'exec', containerId, 'sh', '-ec', script);
}

export function resolve(task, ...names) {
  return ask(task, ...names.map((name) => lookUp(task.gateway, name)));
}
