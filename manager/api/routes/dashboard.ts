import type { Api, ApiParts } from '../context.ts';

export function dashboardRoutes(_api: Api, _parts: ApiParts): void {}
