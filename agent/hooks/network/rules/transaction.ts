import { TABLE } from '../layout.ts';

const IN = `ip ${TABLE}`;

/** One object in the table. Holders are sets, maps and chains, which must outlive their contents and references. */
export interface Item {
  key: string;
  isHolder?: boolean;
  add: string;
  remove: string;
}

export function collection(kind: 'set' | 'map', name: string, type: string): Item {
  const add = `add ${kind} ${IN} ${name} { ${type}; }`;
  return { key: `${kind} ${name}`, isHolder: true, add, remove: `delete ${kind} ${IN} ${name}` };
}

export function chain(name: string, rules: string[]): Item[] {
  const add = rules.map((rule) => `add rule ${IN} ${name} ${rule}`).join('\n');
  return [
    { key: `chain ${name}`, isHolder: true, add: `add chain ${IN} ${name}`, remove: `delete chain ${IN} ${name}` },
    { key: `rules ${name}`, add, remove: `flush chain ${IN} ${name}` },
  ];
}

export function element(set: string, key: string | number, value?: string): Item {
  return {
    key: `${set} ${key}`,
    add: `add element ${IN} ${set} { ${key}${value === undefined ? '' : ` : ${value}`} }`,
    remove: `delete element ${IN} ${set} { ${key} }`,
  };
}

/**
 * Tracks the items that each owner wants in the table, and produces the commands for what has changed since the last
 * `take`. An item stays for as long as any owner wants it. If two owners want different items for one key, only one is
 * added, because the kernel would otherwise refuse the whole transaction.
 */
export class NftTransaction {
  private readonly byOwner = new Map<string, Item[]>();
  private readonly byKey = new Map<string, Map<string, Item>>();
  /** What the kernel currently has, for each key that was touched since the last `take`. */
  private readonly before = new Map<string, Item | undefined>();

  put(owner: string, items: Item[]): void {
    for (const { key } of this.byOwner.get(owner) ?? []) {
      this.touch(key);
      this.byKey.get(key)?.delete(owner);
      if (this.byKey.get(key)?.size === 0) this.byKey.delete(key);
    }
    for (const item of items) {
      this.touch(item.key);
      this.byKey.set(item.key, (this.byKey.get(item.key) ?? new Map()).set(owner, item));
    }
    if (items.length > 0) this.byOwner.set(owner, items);
    else this.byOwner.delete(owner);
  }

  take(): string[] {
    const changes = [...this.before].map(([key, old]) => ({ old, now: this.wanted(key) }));
    this.before.clear();
    const real = changes.filter(({ old, now }) => old?.add !== now?.add);
    const removals = real.flatMap(({ old }) => old ?? []);
    const additions = real.flatMap(({ now }) => now ?? []);
    return [
      ...removals.filter(({ isHolder }) => !isHolder).map(({ remove }) => remove),
      ...additions.filter(({ isHolder }) => isHolder).map(({ add }) => add),
      ...additions.filter(({ isHolder }) => !isHolder).map(({ add }) => add),
      ...removals.filter(({ isHolder }) => isHolder).map(({ remove }) => remove),
    ];
  }

  private wanted(key: string): Item | undefined {
    return this.byKey.get(key)?.values().next().value;
  }

  private touch(key: string): void {
    if (!this.before.has(key)) this.before.set(key, this.wanted(key));
  }
}
