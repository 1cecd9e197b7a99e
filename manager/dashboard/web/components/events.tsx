import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import type { ClusterEvent } from '../../../../shared/api/schemas.ts';
import { hasWords } from '../../../../shared/util/text.ts';
import { lines } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import type { Model } from '../data/model.ts';
import { useRemembered } from '../data/route.ts';
import type { Tone } from '../data/status.ts';
import { Await, Dot, Empty, Paged, Search, Time, timeText } from './basics.tsx';

/** The number of events that the manager keeps. */
const MAX_EVENTS = 2000;

function toneOf(type: string): Tone {
  if (/(failed|rejected|\bdown|paused)$/.test(type)) return 'bad';
  if (/(blocked|pending|evicted|task\.restarted|holding|rolling-back|skipped|leaving)$/.test(type)) return 'warn';
  return /(ready|running|joined|completed?|up)$/.test(type) ? 'good' : 'idle';
}

/** The list of events. It reloads when the overview reports new ones, which saves a connection for a second stream. */
export function Events({ model, about }: { model: Model; about?(event: ClusterEvent): boolean }): VNode {
  const [typed, setTyped] = useRemembered('filter', '');
  const known = useRef<{ model: Model; events: ClusterEvent[] }>({ model, events: [] });
  const latestModel = useRef(model);
  latestModel.current = model;
  const loaded = useLoaded('events', model.lastEvent, async (signal) => {
    // Start over after a reconnection, because a restored cluster's sequence numbers may have gone back.
    const now = latestModel.current;
    const before = known.current.model === now ? known.current.events : [];
    const fresh: ClusterEvent[] = [];
    for await (const batch of lines('GET /v1/events', { after: before[0]?.sequence ?? 0 }, signal))
      fresh.push(...batch);
    known.current = { model: now, events: [...fresh.reverse(), ...before].slice(0, MAX_EVENTS) };
    return known.current.events;
  });
  const isWanted = (event: ClusterEvent): boolean =>
    (about?.(event) ?? true) &&
    hasWords(typed, () => [timeText(event.time), event.type, event.message, event.actor && `by ${event.actor}`]);
  return (
    <>
      <div class="toolbar">
        <Search label="Filter events" text={typed} onText={setTyped} />
      </div>
      <Await loaded={loaded}>{(events) => <EventList events={events.filter(isWanted)} />}</Await>
    </>
  );
}

/** Keeps only the newest of a task's or a job's like events, with their count, so that a crash loop drowns nothing. */
function folded(events: ClusterEvent[]): (ClusterEvent & { times: number })[] {
  const newest = new Map<string | number, ClusterEvent & { times: number }>();
  for (const event of events) {
    const repeats = /^(task\.(restarted|rejected)|job\.skipped)$/.test(event.type);
    const key = repeats ? `${event.type} ${event.message}` : event.sequence;
    const first = newest.get(key);
    newest.set(key, first ? { ...first, times: first.times + 1 } : { ...event, times: 1 });
  }
  return [...newest.values()];
}

function EventList({ events }: { events: ClusterEvent[] }): VNode {
  if (events.length === 0) return <Empty title="No events">The manager keeps the last 2,000.</Empty>;
  return (
    <Paged items={folded(events)} size={100}>
      {(shown) => (
        <ol class="card events">
          {shown.map(({ sequence, time, type, message, actor, times }) => (
            <li key={sequence}>
              <Time at={time} />
              <span class="type">
                <Dot tone={toneOf(type)} />
                {type}
              </span>
              <span class="message">
                <bdi>{message}</bdi> {actor && <span class="muted">by {actor}</span>}{' '}
                {times > 1 && <span class="tag">{times} times</span>}
              </span>
            </li>
          ))}
        </ol>
      )}
    </Paged>
  );
}
