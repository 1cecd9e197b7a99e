import type { VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { LogEntry } from '../../../../shared/api/schemas.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { lines } from '../data/api.ts';
import { keepOpen, sleep, useWhileVisible } from '../data/hooks.ts';
import { matches, Note, Search, Time } from './basics.tsx';

const MAX_LINES = 1000;
const MAX_LINE_LENGTH = 4000;
/** How many earlier lines are fetched, divided among the tasks. */
const BACKLOG_LINES = 300;
const DRAW_EVERY_MS = 100;

// biome-ignore lint/suspicious/noControlCharactersInRegex: programs write a terminal's codes into their logs
const TERMINAL_CODE = /\x1b\[[\d;?]*[A-Za-z]/g;
/** These are replaced, so that a line can't split itself or reorder the text around it to pose as another task's. */
const UNSEEN = /(?!\t)[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** A log line with its element. The element is built once, because Preact skips one that it has already drawn. */
interface Line {
  searched: string[];
  element: VNode;
}

function lineOf(entry: LogEntry, key: number): Line {
  if ('warning' in entry) {
    const element = (
      <div key={key} class="warning">
        {entry.warning}
      </div>
    );
    return { searched: [entry.warning], element };
  }
  const origin = `${entry.service}.${entry.slot}`;
  const whole = entry.text.replace(TERMINAL_CODE, '').trimEnd();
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
  return { searched: [origin, entry.node, text], element };
}

function useLog(of: string, tasks: number): { all?: Line[]; error?: string } {
  const [log, setLog] = useState<{ all?: Line[]; error?: string }>({});
  const nextKey = useRef(0);
  useWhileVisible(
    (signal) =>
      keepOpen(
        signal,
        async () => {
          const tail = Math.ceil(BACKLOG_LINES / Math.max(1, tasks));
          let all: Line[] = [];
          let fresh: LogEntry[] = [];
          let drawing: Promise<void> | undefined;
          const draw = (): void => {
            all = [...all, ...fresh.map((entry) => lineOf(entry, nextKey.current++))].slice(-MAX_LINES);
            fresh = [];
            drawing = undefined;
            if (!signal.aborted) setLog({ all });
          };
          try {
            for await (const batch of lines('GET /v1/logs', { of, follow: true, tail }, signal)) {
              fresh = [...fresh, ...batch].slice(-MAX_LINES);
              drawing ??= sleep(DRAW_EVERY_MS).then(draw);
            }
          } finally {
            await drawing;
          }
        },
        (error) => setLog(({ all }) => ({ all, error: messageOf(error) })),
      ),
    [of],
  );
  return log;
}

export function Logs({ of, tasks }: { of: string; tasks: number }): VNode {
  const { all, error } = useLog(of, tasks);
  const [typed, setTyped] = useState('');
  /** The lines that are frozen on screen while Follow is off, so that the line being read doesn't scroll away. */
  const [held, setHeld] = useState<Line[]>();
  const box = useRef<HTMLDivElement>(null);
  const followedTo = useRef(0);
  const shown = (held ?? all ?? []).filter(({ searched }) => matches(typed, () => searched));
  useLayoutEffect(() => {
    if (held || !box.current) return;
    box.current.scrollTop = box.current.scrollHeight;
    followedTo.current = box.current.scrollTop;
  }, [all, held, typed]);

  function onScroll(): void {
    const { scrollTop, scrollHeight, clientHeight } = box.current as HTMLDivElement;
    if (scrollHeight - scrollTop - clientHeight < 4) setHeld(undefined);
    else if (scrollTop < followedTo.current) setHeld(held ?? all);
  }

  return (
    <>
      <div class="toolbar">
        <Search label="Filter lines" text={typed} onText={setTyped} />
        <label class="check">
          <input type="checkbox" checked={!held} onChange={() => setHeld(held ? undefined : (all ?? []))} />
          Follow
        </label>
      </div>
      {error && <Note tone="bad">{error}</Note>}
      <div
        class="log"
        role="log"
        aria-live="off"
        aria-label={`Logs of ${of}`}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it has to be scrolled by keyboard too
        tabIndex={0}
        ref={box}
        onScroll={onScroll}
      >
        {shown.map(({ element }) => element)}
        {shown.length === 0 && (
          <div class="quiet">{!all ? 'Loading…' : typed ? 'No line matches' : 'No output yet'}</div>
        )}
      </div>
    </>
  );
}
