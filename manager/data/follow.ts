import type { Change } from '../state/records.ts';
import type { Turn } from '../turn.ts';

export function followData(_turn: Turn, _changes: Change[]): void {}
