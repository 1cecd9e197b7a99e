import { z } from 'zod';
import type { Call } from './call.ts';

// What managers ask of agents about volumes.

export const VOLUMES_SINCE = '0.4.0';
export const MAX_STOCK_PATHS = 2000;
/** With names of the greatest length, an answer still fits one message. */
export const MAX_STOCK_VOLUMES = 5000;

export const PathKind = z.enum(['directory', 'other', 'missing']);

export const FoundVolume = z.object({
  name: z.string().max(255),
  driver: z.string().max(255),
  /** Its data is on the node's own disks. */
  isLocal: z.boolean(),
  /** The stack or Compose project that made it. */
  stack: z.string().max(255).optional(),
});

const StockRequest = z.object({ paths: z.array(z.string()).max(MAX_STOCK_PATHS) });
const StockAnswer = z.object({
  /** The named ones. */
  volumes: z.array(FoundVolume).max(MAX_STOCK_VOLUMES),
  /** One for each path that was asked about. Null: it can't be told. */
  paths: z.array(PathKind.nullable()).max(MAX_STOCK_PATHS),
});

export type PathKind = z.infer<typeof PathKind>;
export type FoundVolume = z.infer<typeof FoundVolume>;
export type StockAnswer = z.infer<typeof StockAnswer>;

export const TAKE_STOCK: Call<z.infer<typeof StockRequest>, StockAnswer> = {
  name: 'volumes.stock',
  since: VOLUMES_SINCE,
  params: StockRequest,
  result: StockAnswer,
};
