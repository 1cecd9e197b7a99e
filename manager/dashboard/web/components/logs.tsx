import type { VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { LogEntry } from '../../../../shared/api/schemas.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { withoutTerminalCodes } from '../../../../shared/util/text.ts';
import { lines } from '../data/api.ts';
import { keepOpen, sleep, TYPING_MS, useWhileVisible } from '../data/hooks.ts';
import { useRemembered } from '../data/route.ts';
import { Note, Search, Time } from './basics.tsx';
import type { Target } from './service-actions.tsx';
import { nameOf } from './service-actions.tsx';

/** How many lines are shown at first. Each "Show earlier lines" doubles that. */
const FIRST_LIMIT = 1000;
/** How many newer lines are kept while Follow is off. */
const MAX_UNREAD_LINES = 5000;
const MAX_LINE_LENGTH = 4000;
const DRAW_EVERY_MS = 100;

/** These are replaced, so that a line can't split itself or reorder the text around it to pose as another task's. */
const UNSEEN = /(?!\t)[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** A log line with its element. The element is built once, because Preact skips one that it has already drawn. */
interface Line {
  key: number;
  element: VNode;
}

function lineOf(entry: LogEntry, key: number): Line {
  if ('warning' in entry) {
    const element = (
      <div key={key} class="warning">
        {entry.warning}
      </div>
    );
    return { key, element };
  }
  const origin = `${entry.service}.${entry.slot}`;
  const whole = withoutTerminalCodes(entry.text)
    .replace(/[\r\b]+/g, ' ')
    .trimEnd();
  const text = whole.slice(0, MAX_LINE_LENGTH).replace(UNSEEN, '\ufffd') + (whole.length > MAX_LINE_LENGTH ? '…' : '');
  const element = (
    <div key={key} class={entry.source}>
      <Time at={entry.time} />
      <span class="origin" title={`on ${entry.node}`}>
        {origin}
      </span>
      <bdi>{text}</bdi>
    </div>
  );
  return { key, element };
}

/** With a filter the manager searches each task's whole log. Otherwise `limit` is divided among the tasks. */
function useLog(of: string, tasks: number, filter: string, limit: number): { all?: Line[]; error?: string } {
  const [log, setLog] = useState<{ all?: Line[]; error?: string }>({});
  const nextKey = useRef(0);
  async function follow(signal: AbortSignal): Promise<void> {
    const query = filter ? { filter } : { tail: Math.ceil(limit / Math.max(1, tasks)) };
    const most = limit + MAX_UNREAD_LINES;
    let all: Line[] = [];
    let fresh: LogEntry[] = [];
    let drawing: Promise<void> | undefined;
    const draw = (): void => {
      all = [...all, ...fresh.map((entry) => lineOf(entry, nextKey.current++))].slice(-most);
      fresh = [];
      drawing = undefined;
      if (!signal.aborted) setLog({ all });
    };
    try {
      for await (const batch of lines('GET /v1/logs', { of, follow: true, ...query }, signal)) {
        fresh = [...fresh, ...batch].slice(-most);
        drawing ??= sleep(DRAW_EVERY_MS).then(draw);
      }
    } finally {
      await drawing;
    }
  }
  useWhileVisible(
    async (signal) => {
      if (filter) await sleep(TYPING_MS);
      const fail = (error: unknown): void => setLog(({ all }) => ({ all, error: messageOf(error) }));
      await keepOpen(signal, () => follow(signal), fail);
    },
    [of, filter, limit],
  );
  return log;
}

export function Logs({ target, tasks }: { target: Target; tasks: number }): VNode {
  const [typed, setTyped] = useRemembered('filter', '');
  const [limit, setLimit] = useState(FIRST_LIMIT);
  const { all, error } = useLog(nameOf(target), tasks, typed.trim(), limit);
  /** While Follow is off: the key of the first line shown, so that the line being read doesn't scroll away. */
  const [heldFrom, setHeldFrom] = useState<number>();
  const box = useRef<HTMLDivElement>(null);
  const lastTop = useRef(0);
  const shown =
    heldFrom === undefined
      ? (all ?? []).slice(-limit)
      : (all ?? []).filter(({ key }) => key >= heldFrom).slice(0, 2 * limit);
  const hold = (): void => setHeldFrom(shown[0]?.key ?? 0);
  useLayoutEffect(() => {
    if (!box.current) return;
    if (heldFrom === undefined) box.current.scrollTop = box.current.scrollHeight;
    // Other lines may have moved the view, which must not be taken for the user's scrolling.
    if (heldFrom === undefined || box.current.scrollTop < lastTop.current) lastTop.current = box.current.scrollTop;
  }, [all, heldFrom]);

  function onScroll(): void {
    const { scrollTop, scrollHeight, clientHeight } = box.current as HTMLDivElement;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < 4;
    if (isAtEnd && scrollTop > lastTop.current) setHeldFrom(undefined);
    else if (!isAtEnd && scrollTop < lastTop.current && heldFrom === undefined) hold();
    lastTop.current = scrollTop;
  }

  function showEarlier(): void {
    hold();
    setLimit(2 * limit);
  }

  return (
    <>
      <div class="toolbar">
        <Search label="Filter lines" text={typed} onText={setTyped} />
        <label class="check">
          <input
            type="checkbox"
            checked={heldFrom === undefined}
            onChange={() => (heldFrom === undefined ? hold() : setHeldFrom(undefined))}
          />
          Follow
        </label>
        {shown.length >= limit / Math.max(1, tasks) && (
          <button type="button" onClick={showEarlier}>
            Show earlier lines
          </button>
        )}
      </div>
      {error && <Note tone="bad">{error}</Note>}
      <div
        class="log"
        role="log"
        aria-live="off"
        aria-label={`Logs of ${target.name}`}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it has to be scrolled by keyboard too
        tabIndex={0}
        ref={box}
        onScroll={onScroll}
      >
        {shown.map(({ element }) => element)}
        {shown.length === 0 && (
          <div class="quiet">{!all ? 'Loading…' : typed ? 'No matching line yet' : 'No output yet'}</div>
        )}
      </div>
    </>
  );
}
