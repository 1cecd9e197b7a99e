import { isIP } from 'node:net';
import dns, { type Answer, type DecodedPacket, type OptAnswer } from 'dns-packet';
import type { Endpoint } from '../../../../shared/protocol/network.ts';
import { DOCKER_RESOLVER, isLoopback, within } from '../layout.ts';
import type { View } from '../view.ts';
import { isVisible, lookUp, reverseLookUp } from './names.ts';

export const TTL_SECONDS = 5;
const HEADER_BYTES = 12;
const PLAIN_UDP_BYTES = 512;
/** It fits one packet on any path. */
const EDNS_BYTES = 1232;
const TCP_BYTES = 65_535;
export const RCODES = {
  ok: 0,
  formatError: 1,
  serverFailure: 2,
  noSuchName: 3,
  notImplemented: 4,
  refused: 5,
} as const;

export interface Query {
  bytes: Buffer;
  from: string;
  isTcp: boolean;
}

export type Verdict =
  /** With `namesTask`, the caller may now go to a task past the rules. */
  | { reply: Buffer; namesTask?: boolean }
  /** `failure` is the reply if no resolver gives one, or with `isTaskName`, if none knows the name. */
  | { resolvers: string[]; failure: Buffer; isTaskName?: boolean }
  | undefined;

export function rcodeOf(reply: Buffer): number {
  return reply.readUInt8(3) & 0xf;
}

function replyTo(packet: DecodedPacket, isTcp: boolean, rcode: number, answers: Answer[] = []): Buffer {
  const edns = packet.additionals?.find((record): record is OptAnswer => record.type === 'OPT');
  const limit = isTcp ? TCP_BYTES : Math.min(Math.max(edns?.udpPayloadSize ?? 0, PLAIN_UDP_BYTES), EDNS_BYTES);
  // Docker's resolver takes a "no such name" for final only from an authority.
  const authority = rcode === RCODES.ok || rcode === RCODES.noSuchName ? dns.AUTHORITATIVE_ANSWER : 0;
  const flags = ((packet.flags ?? 0) & dns.RECURSION_DESIRED) | dns.RECURSION_AVAILABLE | authority | rcode;
  const additionals = edns ? [{ type: 'OPT', name: '.', udpPayloadSize: EDNS_BYTES } as OptAnswer] : [];
  const empty = { type: 'response', id: packet.id, flags, questions: packet.questions, additionals } as const;
  const emptyBytes = dns.encodingLength(empty);
  const recordBytes = dns.encodingLength({ ...empty, answers: answers.slice(0, 1) }) - emptyBytes;
  const fitting = answers.slice(0, Math.max(0, Math.floor((limit - emptyBytes) / (recordBytes || 1))));
  const truncation = fitting.length < answers.length ? dns.TRUNCATED_RESPONSE : 0;
  return dns.encode({ ...empty, flags: flags | truncation, answers: fitting });
}

/** A header alone, for a query whose question can't be repeated. */
function bareReply(bytes: Buffer, rcode: number): { reply: Buffer } {
  const opcode = bytes.readUInt16BE(2) & 0x7800;
  return { reply: dns.encode({ type: 'response', id: bytes.readUInt16BE(0), flags: opcode | rcode }) };
}

/** The agent asks from the host, which reaches every task, so it must not ask one that the caller couldn't. */
function ownResolvers(view: View, caller: Endpoint, range: string): string[] {
  return (caller.resolvers ?? [])
    .filter((server) => isIP(server) && server !== DOCKER_RESOLVER)
    .filter((server) => !within(server, range) || isVisible(view, caller, server))
    .map((server) => (isLoopback(server) ? caller.address : server));
}

function rotated<Item>(items: Item[], by: number): Item[] {
  const start = by % (items.length || 1);
  return [...items.slice(start), ...items.slice(0, start)];
}

function judge(view: View, { bytes, from, isTcp }: Query, hostResolvers: string[]): Verdict {
  const packet = dns.decode(bytes);
  const [question, ...others] = packet.questions ?? [];
  if (!question || others.length > 0) return bareReply(bytes, RCODES.formatError);
  // A label with a dot in it, as DNS-SD has, doesn't survive being read. Such a name is never the cluster's.
  const asked = dns.encode({ questions: [question] }).subarray(HEADER_BYTES);
  const isPlain = asked.equals(bytes.subarray(HEADER_BYTES, HEADER_BYTES + asked.length));
  const reply = (rcode: number, answers?: Answer[]): { reply: Buffer } =>
    isPlain ? { reply: replyTo(packet, isTcp, rcode, answers) } : bareReply(bytes, rcode);
  const caller = view.endpointAt(from);
  if (!caller || !view.settings || !within(from, view.settings.subnet)) return reply(RCODES.refused);
  const { range } = view.settings;
  const name = isPlain ? question.name : '.';
  const asks = (type: string): boolean => question.class === 'IN' && [type, 'ANY'].includes(question.type);
  const resolvers = caller.resolvers?.length ? ownResolvers(view, caller, range) : hostResolvers;

  const found = lookUp(view, caller, name);
  if (found) {
    const others = found.addresses.filter((address) => address !== from);
    // Most programs take the first, and may listen on it. The query's id is random, and so spreads the others.
    const addresses = [...(found.addresses.includes(from) ? [from] : []), ...rotated(others, packet.id ?? 0)];
    const records = addresses.map((data): Answer => ({ type: 'A', name, ttl: TTL_SECONDS, data }));
    const own = reply(RCODES.ok, asks('A') ? records : []);
    if (found.isLastResort && !caller.isInternal) return { resolvers, failure: own.reply, isTaskName: true };
    return { ...own, namesTask: others.some((address) => view.endpointAt(address)) };
  }
  const reversed = /^([\d.]+)\.in-addr\.arpa$/i.exec(name)?.[1]?.split('.').reverse().join('.');
  if (reversed && within(reversed, range)) {
    const data = reverseLookUp(view, caller, reversed);
    if (data === undefined) return reply(RCODES.noSuchName);
    return reply(RCODES.ok, asks('PTR') ? [{ type: 'PTR', name, ttl: TTL_SECONDS, data }] : []);
  }
  if (caller.isInternal) return reply(RCODES.noSuchName);
  return { resolvers, failure: reply(RCODES.serverFailure).reply };
}

/** What to do with any bytes at all. Undefined: nothing, as they are no query. */
export function answer(view: View, query: Query, hostResolvers: string[]): Verdict {
  const { bytes } = query;
  if (bytes.length < HEADER_BYTES || bytes.readUInt16BE(2) & 0x8000) return undefined;
  if (bytes.readUInt16BE(2) & 0x7800) return bareReply(bytes, RCODES.notImplemented);
  // A query has a question and perhaps two more records. Thousands, all pointing at one long name, are slow to read.
  const records = [4, 6, 8, 10].reduce((sum, offset) => sum + bytes.readUInt16BE(offset), 0);
  if (records > 4) return bareReply(bytes, RCODES.formatError);
  try {
    return judge(view, query, hostResolvers);
  } catch {
    return bareReply(bytes, RCODES.formatError);
  }
}
