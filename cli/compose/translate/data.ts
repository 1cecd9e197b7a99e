import type { Row } from './draft.ts';

export const DATA_ROWS: Record<string, Row> = {};
