import type { Api, ApiParts } from '../context.ts';

export function networkRoutes(_api: Api, _parts: ApiParts): void {}
