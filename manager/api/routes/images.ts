import type { Api, ApiParts } from '../context.ts';

export function imageRoutes(_api: Api, _parts: ApiParts): void {}
