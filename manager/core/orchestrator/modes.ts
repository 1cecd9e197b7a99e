import { isPerNode } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import { global } from './global.ts';
import type { Mode } from './mode.ts';
import { replicated } from './replicated.ts';

export function modeOf(service: Service): Mode {
  return isPerNode(service) ? global : replicated;
}
