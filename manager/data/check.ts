import type { Turn } from '../turn.ts';

export function checkData(_turn: Turn, _stack: string): string[] {
  return [];
}
