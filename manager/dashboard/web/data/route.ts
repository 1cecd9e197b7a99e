import { useState } from 'preact/hooks';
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

/** What each entry of the browser's history had on screen, so that Back brings it back. */
const memories = new Map<number, Map<string, unknown>>();

function memoryNow(): Map<string, unknown> {
  if (typeof history.state !== 'number') history.replaceState(Math.random(), '');
  const found = memories.get(history.state) ?? new Map<string, unknown>();
  memories.set(history.state, found);
  return found;
}

let memory = memoryNow();
history.scrollRestoration = 'manual';
addEventListener('scroll', () => memory.set('scroll', scrollY));

const USER_INPUTS = ['wheel', 'pointerdown', 'keydown'];

/**
 * Scrolls to where this entry of the history was left. A page that is still loading is too short for that, so it is
 * tried again as the page grows, until the user takes over. Returns a function that gives up.
 */
export function restoreScroll(): () => void {
  const top = Number(memory.get('scroll') ?? 0);
  const growth = new ResizeObserver(attempt);
  function giveUp(): void {
    growth.disconnect();
    for (const input of USER_INPUTS) removeEventListener(input, giveUp);
  }
  function attempt(): void {
    scrollTo(0, top);
    if (scrollY >= top - 1) giveUp();
  }
  growth.observe(document.body);
  for (const input of USER_INPUTS) addEventListener(input, giveUp, { passive: true });
  attempt();
  return giveUp;
}

/** Like `useState`, for a filter or the like that should be as it was when the user comes back to the page. */
export function useRemembered<Content>(name: string, first: Content): [Content, (next: Content) => void] {
  const [content, setContent] = useState(() => (memory.get(name) as Content | undefined) ?? first);
  memory.set(name, content);
  return [content, setContent];
}

export const route = new Value(routeNow());

addEventListener('hashchange', () => {
  takeKeyFromAddress();
  memory = memoryNow();
  route.set(routeNow());
});

export function linkTo(section: 'nodes' | 'stacks' | 'services', name: string, tab?: string): string {
  return `#/${section}/${name}${tab ? `/${tab}` : ''}`;
}
