import type { Change } from '../state/records.ts';
import type { Turn } from '../turn.ts';

export function followImages(_turn: Turn, _changes: Change[]): void {}
