import type { Change } from '../state/records.ts';
import type { Turn } from '../turn.ts';

export function followFiles(_turn: Turn, _changes: Change[]): void {}
