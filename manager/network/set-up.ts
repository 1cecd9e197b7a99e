import type { Turn } from '../turn.ts';

export interface NetworkOptions {
  range?: string | undefined;
}

export function setUpNetwork(_turn: Turn, _options: NetworkOptions): void {}
