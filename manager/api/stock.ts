import type { StackSpec } from '../../shared/model/spec.ts';
import type { ApiParts } from './context.ts';
import type { Preparation } from './preparation.ts';

export async function withStock(_parts: ApiParts, stack: StackSpec): Promise<Preparation> {
  return { stack };
}
