import type { Filter } from '../filter.ts';
import { constraints } from './constraints.ts';
import { hostPorts } from './host-ports.ts';
import { ready } from './ready.ts';
import { resources } from './resources.ts';

/** In a pending task's reason, a node counts under the first of these that refuses it. */
export const FILTERS: readonly Filter[] = [ready, constraints, resources, hostPorts];
