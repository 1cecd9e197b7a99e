// The dashboard's frame: the top bar, the connection's status, and the page that the address selects.
import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { LatestOutcome, LiveCluster } from './components/action.tsx';
import { Empty, Heading, Note, Pill } from './components/basics.tsx';
import { Events } from './components/events.tsx';
import { ThemeChoice } from './components/theme.tsx';
import { isRelayed, notice, signOut } from './data/api.ts';
import { type Live, useLive } from './data/live.ts';
import type { Model } from './data/model.ts';
import { type Route, restoreScroll, route } from './data/route.ts';
import { useValue } from './data/value.ts';
import { ClusterMap } from './pages/map.tsx';
import { NodePage } from './pages/node.tsx';
import { ServicePage } from './pages/service.tsx';
import { SignIn } from './pages/sign-in.tsx';
import { StackPage, StacksPage } from './pages/stacks.tsx';

const SECTIONS = [
  { label: 'Cluster', href: '#/', has: ['', 'nodes'] },
  { label: 'Stacks', href: '#/stacks', has: ['stacks', 'services'] },
  { label: 'Events', href: '#/events', has: ['events'] },
];

function Page({ at: { section, name, tab }, model }: { at: Route; model: Model }): VNode {
  if (section === '') return <ClusterMap model={model} />;
  if (section === 'stacks' && !name) return <StacksPage model={model} />;
  if (section === 'events') {
    return (
      <>
        <Heading title="Events" />
        <Events model={model} />
      </>
    );
  }
  const node = section === 'nodes' && model.nodes.get(name);
  if (node) return <NodePage node={node} tab={tab} model={model} />;
  const service = section === 'services' && model.services.get(name);
  if (service) return <ServicePage service={service} tab={tab} model={model} />;
  const services = section === 'stacks' ? model.services.list().filter(({ stack }) => stack === name) : [];
  if (services.length > 0) return <StackPage name={name} services={services} tab={tab} model={model} />;
  return (
    <>
      <Heading title="Not found" />
      <Empty title="The cluster has nothing of that name">It may have been removed.</Empty>
    </>
  );
}

function Bar({ live: { model, lost }, section }: { live: Live; section: string }): VNode {
  const session = model?.session;
  return (
    <header class="bar">
      <span class="brand" title={session && `Berth ${session.version}`}>
        <img src="dashboard.svg" alt="" width={26} height={26} />
        Berth
      </span>
      <nav aria-label="Sections">
        {SECTIONS.map(({ label, href, has }) => (
          <a key={href} href={href} aria-current={has.includes(section) ? 'page' : undefined}>
            {label}
          </a>
        ))}
      </nav>
      <div class="session">
        {session && (
          <span class="who">
            {session.token} <span class="tag">{session.kind === 'admin' ? 'admin' : 'read-only'}</span>
          </span>
        )}
        {lost ? <Pill tone="bad" label="offline" /> : model && <Pill tone="good" label="live" />}
        <ThemeChoice />
        {session && !isRelayed() && (
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        )}
      </div>
    </header>
  );
}

export function App(): VNode {
  const live = useLive();
  const at = useValue(route);
  const warning = useValue(notice);
  const { model, lost, signedOut } = live;
  const place = `${at.section}/${at.name}`;
  const lastPlace = useRef(place);
  useLayoutEffect(() => {
    const label = at.name || SECTIONS.find(({ has }) => has.includes(at.section))?.label;
    document.title = label ? `${label} · Berth` : 'Berth';
    if (lastPlace.current === place) return;
    lastPlace.current = place;
    // Move the focus to the new page's heading. The link that had it is gone, which would send Tab back to the top.
    document.querySelector('h1')?.focus({ preventScroll: true });
    return restoreScroll();
  }, [place]);

  if (signedOut) return <SignIn {...signedOut} />;
  return (
    <LiveCluster.Provider value={{ mayChange: model?.session?.kind === 'admin', version: model?.version }}>
      <Bar live={live} section={at.section} />
      <main class={lost ? 'stale' : undefined}>
        {lost && (
          <Note tone="bad">
            <strong>Not connected:</strong> {lost}. Trying again{model && '; this is the last that was known'}.
          </Note>
        )}
        {warning && <Note tone="warn">{warning}</Note>}
        {model ? <Page key={place} at={at} model={model} /> : !lost && <Empty title="Loading…" />}
      </main>
      <LatestOutcome />
    </LiveCluster.Provider>
  );
}
