import { once } from 'node:events';
import { createConnection } from 'node:net';
import { connect, createSecureContext, type TLSSocket } from 'node:tls';
import WebSocket from 'ws';
import { Link, type LinkParts } from '../../../agent/connection/link.ts';
import type { Dial, Wire } from '../../../agent/connection/wire.ts';
import type { Identity } from '../../../agent/identity/identity.ts';
import type { NodeFacts } from '../../../shared/model/node.ts';
import type { TaskReport } from '../../../shared/model/task.ts';
import {
  AGENT_PATH,
  MAX_MANAGER_MESSAGE_BYTES,
  type ManagerMessage,
  type MessageOf,
} from '../../../shared/protocol/messages.ts';
import { parseAddress } from '../../../shared/util/address.ts';
import { type Clock, systemClock } from '../../../shared/util/clock.ts';
import { VERSION } from '../../../shared/util/version.ts';
import { Gate } from './gate.ts';

// The real agent's link, with its dialling, heartbeats and patience, in front of no engine and no kernel.

/** A node's containers are up between these two times after it was given them. */
const START_MS = { least: 1000, most: 3000 };
const NO_ENTRIES = '"peers":[],"services":[],"endpoints":[],"removed":{"peers":[],"services":[],"endpoints":[]}}';
const HEAD_BYTES = 1024;
/** Node 20's own first choice. A host's OpenSSL settings may prefer P-384, at four times the cost of a handshake. */
const secureContext = createSecureContext({ ecdhCurve: 'X25519' });
/** Routine timers share a beat in one process, and each real agent has a beat of its own. */
const clock: Clock = { ...systemClock, after: (delayMs, callback) => systemClock.after(delayMs, callback) };
const gate = new Gate();
const nothing = (): void => undefined;

/** What all of the agents have met so far. */
export interface Counts {
  /** Full sets of tasks: one for each connection that got that far. */
  fullSets: number;
  /** Agents that have had a full set from a manager of the latest epoch. */
  connected: number;
  epoch: number;
  received: number;
  running: number;
  /** Tasks that were taken away, or told to stop. */
  stopped: number;
  networkBytes: number;
  /** When the latest task or full set came, as `Date.now()`. */
  lastAtMs: number;
}

/** One process can't parse for thousands of hosts, so a network message is taken whole and its lists are skipped. */
function textOf(bytes: Buffer, counts: Counts): string {
  const head = bytes.toString('latin1', 0, HEAD_BYTES);
  if (!head.startsWith('{"type":"network"')) return bytes.toString();
  counts.networkBytes += bytes.length;
  // A line feed comes before compressed lists.
  return head.slice(0, head.search(/"peers":|\n/)) + NO_ENTRIES;
}

interface Opened {
  socket: WebSocket;
  /** What is under it, where bytes show before their message is whole. */
  tls: TLSSocket;
}

/** The certificate is left unchecked, which costs the manager nothing either way. */
export async function openSocket(address: string, secret: string, signal?: AbortSignal): Promise<Opened> {
  const tcp = createConnection({ ...parseAddress(address), noDelay: true });
  const giveUp = (): void => void tcp.destroy(new Error('no answer'));
  signal?.addEventListener('abort', giveUp);
  await once(tcp, 'connect');
  const tls = connect({ socket: tcp, secureContext, rejectUnauthorized: false });
  const socket = new WebSocket(`wss://${address}${AGENT_PATH}`, {
    createConnection: () => tls,
    headers: { authorization: `Bearer ${secret}` },
    maxPayload: MAX_MANAGER_MESSAGE_BYTES,
    perMessageDeflate: false,
    skipUTF8Validation: true,
  });
  await once(socket.on('error', nothing), 'open');
  signal?.removeEventListener('abort', giveUp);
  return { socket, tls };
}

function dialCheaply(counts: Counts): Dial {
  return async ({ managers: [address = ''], secret }, signal, reached): Promise<Wire> => {
    reached?.();
    const { socket, tls } = await gate.pass(signal, () => openSocket(address, secret, signal));
    return {
      address,
      localAddress: '127.0.0.1',
      listen({ message, heard, closed }) {
        tls.on('data', heard);
        socket.on('message', (bytes: Buffer) => message(textOf(bytes, counts)));
        socket.on('close', () => closed('the connection was closed'));
      },
      send: (text) => socket.send(text),
      end: async () => socket.terminate(),
      destroy: () => socket.terminate(),
    };
  };
}

export class SimulatedAgent {
  private readonly link: Link;
  private readonly counts: Counts;
  private readonly reports = new Map<string, TaskReport>();
  private epoch = 0;

  constructor(identity: Identity, facts: NodeFacts, counts: Counts, onSynced: () => void) {
    this.counts = counts;
    const parts = {
      clock,
      log: { debug: nothing, info: nothing, warn: nothing, error: nothing },
      identity: {
        current: identity,
        update: async ({ epoch = identity.epoch }) => void Object.assign(identity, { epoch }),
      },
      runtime: {
        assign: (message: MessageOf<ManagerMessage, 'assignments'>) => this.assign(message),
        reports: () => [...this.reports.values()],
        taskIds: () => [...this.reports.keys()],
        exitedTaskIds: () => [],
        containerNames: () => [...this.reports.keys()].map((id) => `bench_s0.1.${id}`),
        lease: { nowMs: systemClock.monotonicMs, renew: nothing },
        needsFullSet: () => false,
      },
      taskHooks: { answer: async () => ({ volumes: [], paths: [] }), followNetwork: async () => undefined },
      ...{ instance: 'bench', version: VERSION, facts: () => facts },
      ...{ dial: dialCheaply(counts), random: Math.random, preferred: [], fallback: [] },
      onSynced,
      onRefused: ({ message }: { message: string }) => {
        throw new Error(`${identity.name} was refused: ${message}`);
      },
    };
    // The benchmark asks for no logs and no commands, so the runtime has nothing for those.
    this.link = new Link(parts as unknown as LinkParts);
    this.link.start();
  }

  private assign({ epoch, full, tasks, removed, keep = [] }: MessageOf<ManagerMessage, 'assignments'>): void {
    const { counts, reports } = this;
    const wanted = tasks.filter(({ desired }) => desired === 'running').map(({ id }) => id);
    const gone = full
      ? [...reports.keys()].filter((id) => !keep.includes(id))
      : [...removed, ...tasks.map(({ id }) => id)];
    counts.stopped += gone.filter((id) => !wanted.includes(id) && reports.delete(id)).length;
    const fresh = wanted.filter((id) => !reports.has(id));
    counts.received += fresh.length;
    counts.lastAtMs = Date.now();
    if (full) this.noteFullSet(epoch);
    if (fresh.length === 0) return;
    this.report(fresh, { state: 'starting' });
    const startMs = START_MS.least + Math.random() * (START_MS.most - START_MS.least);
    setTimeout(() => {
      this.report(fresh, { state: 'running', started: true, up: true });
      counts.running += fresh.length;
    }, startMs);
  }

  private noteFullSet(epoch: number): void {
    const { counts } = this;
    counts.fullSets++;
    if (epoch > counts.epoch) Object.assign(counts, { epoch, connected: 0 });
    if (epoch > this.epoch) counts.connected++;
    this.epoch = epoch;
  }

  private report(ids: string[], status: Omit<TaskReport, 'id'>): void {
    const reports = ids.map((id) => ({ id, ...status, prepared: true, containerId: id.padEnd(64, '0') }));
    for (const report of reports) this.reports.set(report.id, report);
    this.link.report(reports);
  }
}
