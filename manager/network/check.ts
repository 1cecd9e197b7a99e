import type { Turn } from '../turn.ts';

export function checkNetwork(_turn: Turn, _stack: string): string[] {
  return [];
}
