import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { ClusterEvent } from '../../../../shared/api/schemas.ts';
import { lines } from '../data/api.ts';
import { useLoaded } from '../data/hooks.ts';
import type { Model } from '../data/model.ts';
import type { Tone } from '../data/status.ts';
import { Await, Dot, Empty, matches, Paged, Search, Time } from './basics.tsx';

/** The number of events that the manager keeps. */
const MAX_EVENTS = 2000;

function toneOf(type: string): Tone {
  if (/(failed|rejected|\bdown|paused)$/.test(type)) return 'bad';
  if (/(blocked|pending|evicted|task\.restarted|holding|rolling-back|skipped|leaving)$/.test(type)) return 'warn';
  return /(ready|running|joined|completed?|up)$/.test(type) ? 'good' : 'idle';
}

/** The list of events. It reloads when the overview reports new ones, which saves a connection for a second stream. */
export function Events({ model, about }: { model: Model; about?(event: ClusterEvent): boolean }): VNode {
  const [typed, setTyped] = useState('');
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
    (about?.(event) ?? true) && matches(typed, () => [event.type, event.message, event.actor]);
  return (
    <>
      <div class="toolbar">
        <Search label="Filter events" text={typed} onText={setTyped} />
      </div>
      <Await loaded={loaded}>{(events) => <EventList events={events.filter(isWanted)} />}</Await>
    </>
  );
}

function EventList({ events }: { events: ClusterEvent[] }): VNode {
  if (events.length === 0) return <Empty title="No events">The manager keeps the last 2,000.</Empty>;
  return (
    <Paged items={events} size={100}>
      {(shown) => (
        <ol class="card events">
          {shown.map(({ sequence, time, type, message, actor }) => (
            <li key={sequence}>
              <Time at={time} />
              <span class="type">
                <Dot tone={toneOf(type)} />
                {type}
              </span>
              <span class="message">
                <bdi>{message}</bdi> {actor && <span class="muted">by {actor}</span>}
              </span>
            </li>
          ))}
        </ol>
      )}
    </Paged>
  );
}
