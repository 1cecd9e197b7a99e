import { createHash } from 'node:crypto';
import { chain, collection, element, type NftTransaction } from './transaction.ts';

/** Names from users reach the kernel only as hashes, so that they can't inject nftables syntax or exceed its limits. */
export function hashed(prefix: string, ...names: string[]): string {
  return `${prefix}_${createHash('sha256').update(JSON.stringify(names)).digest('hex').slice(0, 20)}`;
}

/**
 * A round-robin load balancer: a map from 0…N-1 to destinations, and a chain that counts through it. When a member
 * leaves, the last member takes its place, so a change touches two elements however large the pool is.
 */
export class Pool {
  readonly name: string;
  private readonly protocol: string | undefined;
  private readonly transaction: NftTransaction;
  private readonly members: { taskId: string; destination: string }[] = [];
  private readonly places = new Map<string, number>();

  /** If a protocol is given, each destination is `ADDRESS . PORT`. */
  constructor(transaction: NftTransaction, name: string, protocol?: string) {
    this.transaction = transaction;
    this.name = name;
    this.protocol = protocol;
  }

  get size(): number {
    return this.members.length;
  }

  set(taskId: string, destination: string): void {
    const place = this.places.get(taskId) ?? this.size;
    this.members[place] = { taskId, destination };
    this.places.set(taskId, place);
    this.write(place);
  }

  delete(taskId: string): void {
    const place = this.places.get(taskId);
    if (place === undefined) return;
    this.places.delete(taskId);
    const last = this.members.pop();
    if (last && place < this.size) {
      this.members[place] = last;
      this.places.set(last.taskId, place);
      this.write(place);
    }
    this.write(this.size);
  }

  private write(place: number): void {
    const { name, protocol, size, transaction } = this;
    const member = this.members[place];
    transaction.put(`${name} ${place}`, member ? [element(name, place, member.destination)] : []);
    const type = `typeof numgen inc mod 2 : ip daddr${protocol ? ` . ${protocol} dport` : ''}`;
    const rule = `${protocol ? `meta l4proto ${protocol} dnat ip` : 'dnat'} to numgen inc mod ${size} map @${name}`;
    transaction.put(name, size > 0 ? [collection('map', name, type), ...chain(name, [rule])] : []);
  }
}
