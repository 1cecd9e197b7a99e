import { useLayoutEffect, useState } from 'preact/hooks';

/**
 * An observable value that lives outside any component. Components that read it with `useValue` redraw when it changes.
 */
export class Value<Content> {
  current: Content;
  private readonly listeners = new Set<() => void>();

  constructor(first: Content) {
    this.current = first;
  }

  set(next: Content): void {
    if (next === this.current) return;
    this.current = next;
    for (const listener of [...this.listeners]) listener();
  }

  listen(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

export function useValue<Content>(value: Value<Content>): Content {
  const [, redraw] = useState({});
  useLayoutEffect(() => value.listen(() => redraw({})), [value]);
  return value.current;
}
