import type { Api, ApiParts } from '../context.ts';
import { stockKeeperOf } from '../volumes/stock-keeper.ts';

export function volumeRoutes(_api: Api, parts: ApiParts): void {
  stockKeeperOf(parts);
}
