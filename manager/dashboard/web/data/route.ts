import { takeKeyFromAddress } from './api.ts';
import { Value } from './value.ts';

/** The page that the address selects: `#/SECTION/NAME/TAB`. */
export interface Route {
  section: string;
  name: string;
  tab: string;
}

/** Nothing is unescaped, because valid names need no escaping. Any other text just matches nothing. */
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
