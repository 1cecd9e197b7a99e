// The network helper: a process that the agent starts, and that outlives it. It answers the tasks' DNS queries, and
// relays IPv6 clients to published ports. Its one argument is the version of the agent that started it.
import { once } from 'node:events';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { type Cancel, every, systemClock } from '../../../../shared/util/clock.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { NameServer } from '../dns/server.ts';
import { setFitness } from '../floating/keepalived.ts';
import { forgetDnsFlows } from '../kernel/flows.ts';
import { deviceNames, resolverConfig } from '../kernel/host.ts';
import { DNS_PORT, gatewayOf, HELPER_DNS_PORT, RUN_FOLDER, TUNNEL } from '../layout.ts';
import { View } from '../view.ts';
import { HELPER_PID_FILE, HELPER_SOCKET, HELPER_TITLE, type HelperReply, type HelperRequest } from './protocol.ts';
import { Ipv6Relay } from './relay.ts';

const CHECK_EVERY_MS = 1000;
/** An agent that is away for longer is not just restarting. The node's rules are then getting stale. */
const SICK_AFTER_MS = 15_000;

const [, , version] = process.argv;
const view = new View();
const relay = new Ipv6Relay(systemClock);
let dns: NameServer | undefined;
let agent: Socket | undefined;
let cancelWatch: Cancel | undefined;

async function exit(): Promise<never> {
  await relay.close().catch(() => undefined);
  for (const file of [HELPER_SOCKET, HELPER_PID_FILE]) await rm(file, { force: true });
  process.exit();
}

async function serveDns(gateway: string): Promise<void> {
  if (dns?.address === gateway) return;
  await dns?.close();
  dns = undefined;
  const parts = { view, clock: systemClock, hostResolvers: () => resolverConfig().servers };
  dns = await NameServer.listen(parts, gateway, HELPER_DNS_PORT);
}

async function apply({ updates, unreachable, ports }: HelperRequest): Promise<void> {
  for (const update of updates) view.apply(update);
  view.unreachable = new Set(unreachable);
  if (!view.settings) return;
  const gateway = gatewayOf(view.settings.subnet);
  await serveDns(gateway);
  await relay.update(
    gateway,
    ports,
    updates.some(({ full }) => full),
  );
}

/** With no agent, the helper ends once the network has been removed from the host. */
function watchWithoutAgent(): void {
  const sinceMs = systemClock.monotonicMs();
  cancelWatch = every(systemClock, CHECK_EVERY_MS, () => {
    if (!deviceNames().includes(TUNNEL)) void exit();
    else if (systemClock.monotonicMs() - sinceMs > SICK_AFTER_MS) setFitness('sick').catch(() => undefined);
  });
}

async function follow(socket: Socket): Promise<void> {
  for await (const line of createInterface({ input: socket })) {
    const request: HelperRequest = JSON.parse(line);
    if (request.version !== version && relay.isIdle) await exit();
    const error = await apply(request).then(() => undefined, messageOf);
    const reply: HelperReply = { hasNamedTask: dns?.hasNamedTask ?? false, error };
    socket.write(`${JSON.stringify(reply)}\n`);
  }
}

const server = createServer(async (socket) => {
  agent?.destroy();
  agent = socket.on('error', () => undefined);
  cancelWatch?.();
  // An agent that is killed may leave half a line.
  await follow(socket).catch(() => socket.destroy());
  if (agent !== socket) return;
  watchWithoutAgent();
  await forgetDnsFlows(DNS_PORT).catch(() => undefined);
});

process.title = HELPER_TITLE;
process.on('SIGTERM', exit);
await mkdir(RUN_FOLDER, { recursive: true, mode: 0o700 });
await writeFile(HELPER_PID_FILE, `${process.pid}\n`);
await rm(HELPER_SOCKET, { force: true });
await once(server.listen(HELPER_SOCKET), 'listening');
watchWithoutAgent();
process.stdout.on('error', () => undefined).write('ready\n');
