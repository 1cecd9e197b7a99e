import type { Row } from './draft.ts';

export const FILE_ROWS: Record<string, Row> = {};
