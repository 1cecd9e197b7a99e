import type { Api, ApiParts } from '../context.ts';

export function volumeRoutes(_api: Api, _parts: ApiParts): void {}
