import type { Turn } from '../turn.ts';

export function checkFiles(_turn: Turn, _stack: string): string[] {
  return [];
}
