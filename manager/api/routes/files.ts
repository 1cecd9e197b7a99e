import type { Api, ApiParts } from '../context.ts';

export function fileRoutes(_api: Api, _parts: ApiParts): void {}
