// The small components that every page is built from.
import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { Loaded } from '../data/hooks.ts';
import { useRemembered } from '../data/route.ts';
import type { Status, Tone } from '../data/status.ts';

type Parent = { children: ComponentChildren };

export const count = (amount: number): string => amount.toLocaleString('en');

/** A status dot. Each tone has its own shape, for people who can't tell the colours apart. */
export function Dot({ tone }: { tone: Tone }): VNode {
  return <i class={`dot ${tone}`} aria-hidden="true" />;
}

export function Pill({ tone, label }: Status): VNode {
  return (
    <span class={`pill ${tone}`}>
      <Dot tone={tone} />
      {label}
    </span>
  );
}

export function Empty({ title, children }: Partial<Parent> & { title: string }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Note({ tone, children }: Parent & { tone: Tone }): VNode {
  return (
    <div class={`note ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      <Dot tone={tone} />
      <div>{children}</div>
    </div>
  );
}

export function Heading({ title, above, status, children }: Partial<Parent> & HeadingProps): VNode {
  return (
    <div class="heading">
      <div>
        {above && <p class="crumbs">{above}</p>}
        <h1 tabIndex={-1}>{title}</h1>
        {status && <Pill {...status} />}
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

interface HeadingProps {
  title: string;
  above?: ComponentChildren;
  status?: Status;
}

export function Tabs({
  tabs,
  current,
  linkOf,
}: {
  tabs: string[];
  current: string;
  linkOf(tab: string): string;
}): VNode {
  return (
    <nav class="tabs" aria-label="Views">
      {tabs.map((tab) => (
        <a key={tab} href={linkOf(tab)} aria-current={tab === current ? 'page' : undefined}>
          {tab.replace(/^./, (first) => first.toUpperCase())}
        </a>
      ))}
    </nav>
  );
}

export function Facts({ facts }: { facts: [string, ComponentChildren][] }): VNode {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Search({ label, text, onText }: { label: string; text: string; onText(text: string): void }): VNode {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={text}
      onInput={({ currentTarget }) => onText(currentTarget.value)}
    />
  );
}

export function Await<Answer>({
  loaded,
  children,
}: {
  loaded: Loaded<Answer>;
  children(answer: Answer): VNode;
}): VNode {
  const { answer, error } = loaded;
  return (
    <>
      {error && <Note tone="bad">{error}</Note>}
      {answer === undefined ? !error && <Empty title="Loading…" /> : children(answer)}
    </>
  );
}

interface PagedProps<Item> {
  items: Item[];
  size: number;
  children(shown: Item[]): VNode;
}

/** Draws the start of a long list, and more each time that its end scrolls into view. */
export function Paged<Item>({ items, size, children }: PagedProps<Item>): VNode {
  const [most, setMost] = useRemembered('shown', size);
  const button = useRef<HTMLButtonElement>(null);
  const left = items.length - most;
  useEffect(() => {
    const observer = new IntersectionObserver(([entry]) => entry?.isIntersecting && setMost(most + size));
    if (button.current) observer.observe(button.current);
    return () => observer.disconnect();
  }, [most, left > 0]);
  return (
    <>
      {children(items.slice(0, most))}
      {left > 0 && (
        <button type="button" class="more" ref={button} onClick={() => setMost(most + size)}>
          Show more ({count(left)} left)
        </button>
      )}
    </>
  );
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const DAY_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short', hourCycle: 'h23' });

const WITH_ZONE = new Intl.DateTimeFormat(undefined, {
  ...{ year: 'numeric', month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' },
  ...{ hourCycle: 'h23', timeZoneName: 'short' },
});

/** Empty if the time is invalid. A log line's time comes from a node, and may be any text. */
export function timeText(at: string, hasZone = false): string {
  const date = new Date(at);
  const format = hasZone ? WITH_ZONE : date.toDateString() === new Date().toDateString() ? TIME : DAY_AND_TIME;
  return Number.isNaN(date.getTime()) ? '' : format.format(date);
}

/** A time in the browser's zone. */
export function Time({ at, hasZone }: { at: string; hasZone?: boolean }): VNode {
  return <time title={at}>{timeText(at, hasZone)}</time>;
}
