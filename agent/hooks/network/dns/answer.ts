// Decides how to answer one DNS query. It does no I/O.
import { isIP } from 'node:net';
import dns, { type Answer, type DecodedPacket, type OptAnswer } from 'dns-packet';
import type { Endpoint } from '../../../../shared/protocol/network.ts';
import { DOCKER_RESOLVER, isLoopback, within } from '../layout.ts';
import type { View } from '../view.ts';
import { isVisible, lookUp, reverseLookUp } from './names.ts';

export const TTL_SECONDS = 5;
const HEADER_BYTES = 12;
const PLAIN_UDP_BYTES = 512;
/** A UDP reply of this size fits in one packet on any path. */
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
  /** `namesTask` means that the reply has a task's own address, so the caller may connect without the load balancer. */
  | { reply: Buffer; namesTask?: boolean }
  /** Forward the query. `failure` is the reply if no resolver answers or, with `isTaskName`, if none knows the name. */
  | { resolvers: string[]; failure: Buffer; isTaskName?: boolean }
  | undefined;

export function rcodeOf(reply: Buffer): number {
  return reply.readUInt8(3) & 0xf;
}

function replyTo(packet: DecodedPacket, isTcp: boolean, rcode: number, answers: Answer[] = []): Buffer {
  const edns = packet.additionals?.find((record): record is OptAnswer => record.type === 'OPT');
  const limit = isTcp ? TCP_BYTES : Math.min(Math.max(edns?.udpPayloadSize ?? 0, PLAIN_UDP_BYTES), EDNS_BYTES);
  // Docker's resolver accepts "no such name" as final only from an authoritative server.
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

/** A reply with only a header, for a query whose question can't be echoed. */
function bareReply(bytes: Buffer, rcode: number): { reply: Buffer } {
  const opcode = bytes.readUInt16BE(2) & 0x7800;
  return { reply: dns.encode({ type: 'response', id: bytes.readUInt16BE(0), flags: opcode | rcode }) };
}

/**
 * The resolvers that the caller's service configures. The agent forwards from the host, which can reach every task, so
 * any resolver that the caller could not reach itself is left out.
 */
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

/** A well-formed query from one of this node's tasks. */
interface Question {
  view: View;
  caller: Endpoint;
  /** The cluster's address range. */
  range: string;
  id: number;
  name: string;
  /** Where the query goes if the name isn't the cluster's. */
  resolvers: string[];
  asks(type: 'A' | 'PTR'): boolean;
  reply(rcode: number, answers?: Answer[]): { reply: Buffer };
}

function answerClusterName({ view, caller, id, name, resolvers, asks, reply }: Question): Verdict {
  const found = lookUp(view, caller, name);
  if (!found) return undefined;
  const others = found.addresses.filter((address) => address !== caller.address);
  // The caller's own address comes first, because most programs take the first and may listen on it. The others are
  // rotated by the query's random id, which spreads the load.
  const addresses = [...(found.addresses.includes(caller.address) ? [caller.address] : []), ...rotated(others, id)];
  const records = addresses.map((data): Answer => ({ type: 'A', name, ttl: TTL_SECONDS, data }));
  const own = reply(RCODES.ok, asks('A') ? records : []);
  if (found.isLastResort && !caller.isInternal) return { resolvers, failure: own.reply, isTaskName: true };
  return { ...own, namesTask: others.some((address) => view.endpointAt(address)) };
}

function answerClusterAddress({ view, caller, range, name, asks, reply }: Question): Verdict {
  const address = /^([\d.]+)\.in-addr\.arpa$/i.exec(name)?.[1]?.split('.').reverse().join('.');
  if (!address || !within(address, range)) return undefined;
  const data = reverseLookUp(view, caller, address);
  if (data === undefined) return reply(RCODES.noSuchName);
  return reply(RCODES.ok, asks('PTR') ? [{ type: 'PTR', name, ttl: TTL_SECONDS, data }] : []);
}

/** A task that is only on internal networks can't resolve outside names. */
function answerOutsideName({ caller, resolvers, reply }: Question): Verdict {
  return caller.isInternal ? reply(RCODES.noSuchName) : { resolvers, failure: reply(RCODES.serverFailure).reply };
}

function judge(view: View, { bytes, from, isTcp }: Query, hostResolvers: string[]): Verdict {
  const packet = dns.decode(bytes);
  const [first, ...others] = packet.questions ?? [];
  if (!first || others.length > 0) return bareReply(bytes, RCODES.formatError);
  // A label that contains a dot, as in DNS-SD, doesn't survive decoding. Such a name is never one of the cluster's.
  const asked = dns.encode({ questions: [first] }).subarray(HEADER_BYTES);
  const isPlain = asked.equals(bytes.subarray(HEADER_BYTES, HEADER_BYTES + asked.length));
  const reply: Question['reply'] = (rcode, answers) =>
    isPlain ? { reply: replyTo(packet, isTcp, rcode, answers) } : bareReply(bytes, rcode);
  const caller = view.endpointAt(from);
  if (!caller || !view.settings || !within(from, view.settings.subnet)) return reply(RCODES.refused);
  const { range } = view.settings;
  const question: Question = {
    view,
    caller,
    range,
    id: packet.id ?? 0,
    name: isPlain ? first.name : '.',
    resolvers: caller.resolvers?.length ? ownResolvers(view, caller, range) : hostResolvers,
    asks: (type) => first.class === 'IN' && [type, 'ANY'].includes(first.type),
    reply,
  };
  return answerClusterName(question) ?? answerClusterAddress(question) ?? answerOutsideName(question);
}

/** Accepts any bytes at all. Returns undefined if they aren't a query, and nothing should be sent back. */
export function answer(view: View, query: Query, hostResolvers: string[]): Verdict {
  const { bytes } = query;
  if (bytes.length < HEADER_BYTES || bytes.readUInt16BE(2) & 0x8000) return undefined;
  if (bytes.readUInt16BE(2) & 0x7800) return bareReply(bytes, RCODES.notImplemented);
  // A real query has one question and at most a few more records. Thousands of records that all point at one long name
  // would be slow to decode.
  const records = [4, 6, 8, 10].reduce((sum, offset) => sum + bytes.readUInt16BE(offset), 0);
  if (records > 4) return bareReply(bytes, RCODES.formatError);
  try {
    return judge(view, query, hostResolvers);
  } catch {
    return bareReply(bytes, RCODES.formatError);
  }
}
