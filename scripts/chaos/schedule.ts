import { Dice } from '../sim/dice.ts';
import { FAULTS, type Fault } from './faults.ts';
import type { Settings } from './settings.ts';

/** Well past the node timeout and the leader timeout, so that both the blip and the loss are met. */
const MAX_FAULT_MS = 20_000;
const MIN_FAULT_MS = 500;

export const LEADER = 'the leader';

export interface Blow {
  fault: Fault;
  atMs: number;
  forMs: number;
  /** A host, or LEADER for that of the manager which leads by then. */
  host: string;
  amount: number;
}

/** A list of blows for each lane. Faults are dealt like cards, so that a long run has each about as often. */
export function scheduleOf({ seed, store, durationMs }: Omit<Settings, 'folder'>, hosts: string[]): Blow[][] {
  const faults = FAULTS.filter(({ needsEtcd }) => store === 'etcd' || !needsEtcd);
  const longestMs = Math.min(MAX_FAULT_MS, Math.round(durationMs / 3));
  return [...new Set(faults.map(({ lane }) => lane))].map((lane) => {
    const dice = new Dice(`${seed} ${lane}`);
    const blows: Blow[] = [];
    let deck: Fault[] = [];
    for (let atMs = dice.between(0, longestMs / 2); atMs < durationMs - MIN_FAULT_MS; ) {
      if (deck.length === 0) deck = faults.filter((fault) => fault.lane === lane);
      const [fault] = deck.splice(dice.between(0, deck.length - 1), 1) as [Fault];
      const forMs = Math.min(dice.between(MIN_FAULT_MS, longestMs), durationMs - atMs);
      const isLeaders = lane === 'manager' && (store === 'lmdb' || dice.chance(0.75));
      const host = isLeaders || fault.isLeaders ? LEADER : dice.pick(hosts);
      blows.push({ fault, atMs, forMs, host, amount: dice.between(0, 1000) });
      atMs += forMs + dice.between(0, 2 * longestMs);
    }
    return blows;
  });
}

export function describe({ fault, atMs, forMs, host }: Blow): string {
  return `${(atMs / 1000).toFixed(1).padStart(8)} s  ${fault.name} (${host}) for ${(forMs / 1000).toFixed(1)} s`;
}
