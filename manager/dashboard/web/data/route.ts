import { takeKeyFromAddress } from './api.ts';
import { Value } from './value.ts';

export interface Route {
  section: string;
  name: string;
  tab: string;
}

/** The names of nodes, stacks and services need no escaping. Anything else becomes a name that nothing has. */
function routeNow(): Route {
  const [section = '', name = '', tab = ''] = location.hash.startsWith('#/') ? location.hash.slice(2).split('/') : [];
  return { section, name, tab };
}

export const route = new Value(routeNow());

addEventListener('hashchange', () => {
  takeKeyFromAddress();
  route.set(routeNow());
});

export function linkTo(section: 'nodes' | 'stacks' | 'services', name: string, tab?: string): string {
  return `#/${section}/${name}${tab ? `/${tab}` : ''}`;
}
