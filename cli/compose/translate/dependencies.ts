import type { Row } from './draft.ts';

export const DEPENDENCY_ROWS: Record<string, Row> = {};
