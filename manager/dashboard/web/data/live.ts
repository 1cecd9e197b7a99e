// The page's live data: the overview stream, and the nodes' usage.
import { useState } from 'preact/hooks';
import type { OverviewLine } from '../../../../shared/api/overview.ts';
import type { QueryOf } from '../../../../shared/api/routes.ts';
import type { NodeUsage, TaskStats } from '../../../../shared/protocol/usage.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { ApiError, call, isRelayed, lines, secret, signOut } from './api.ts';
import { keepOpen, sleep, useWhileVisible } from './hooks.ts';
import { Model } from './model.ts';
import { useValue } from './value.ts';

const USAGE_EVERY_MS = 5000;

/** The cluster as the page knows it, and the state of its connection. */
export interface Live {
  model?: Model;
  /** Why the connection is down. The model is then the last that was known. */
  lost?: string;
  /** Set if the page has no valid credential. There is no message if it hasn't tried one yet. */
  signedOut?: { message?: string };
}

export function useLive(): Live {
  const [live, setLive] = useState<Live>({});
  const shown = useValue(secret);

  async function follow(signal: AbortSignal): Promise<void> {
    const model = new Model();
    let waiting: OverviewLine[] = [];
    for await (const batch of lines('GET /v1/overview', { follow: true }, signal)) {
      for (const line of batch) {
        waiting.push(line);
        // A large update comes in several lines. Apply them together, so that no half of it is drawn.
        if (line.more) continue;
        for (const part of waiting) model.apply(part);
        waiting = [];
        setLive({ model });
      }
    }
  }

  function fail(error: unknown, stop: () => void): void {
    if (!(error instanceof ApiError) || ![401, 403].includes(error.status)) {
      setLive(({ model }) => ({ model, lost: messageOf(error) }));
      return;
    }
    setLive(({ signedOut }) => ({ signedOut: { message: shown || isRelayed() ? error.message : signedOut?.message } }));
    // Keep retrying behind `berth ui`, which may find a new token, as after a manager's restart.
    if (isRelayed()) return;
    stop();
    signOut();
  }

  useWhileVisible(
    (visible) => {
      const end = new AbortController();
      const signal = AbortSignal.any([visible, end.signal]);
      if (!shown) setLive(({ signedOut }) => ({ signedOut }));
      return keepOpen(
        signal,
        () => follow(signal),
        (error) => fail(error, () => end.abort()),
      );
    },
    [shown],
  );
  return live;
}

export type UsageByNode = ReadonlyMap<string, NodeUsage>;

/** Polls the nodes' usage. Each poll makes the manager ask every node, so only pages that show usage call this. */
export function useUsage(): UsageByNode {
  const [usage, setUsage] = useState<UsageByNode>(new Map());
  useWhileVisible(async (signal) => {
    while (!signal.aborted) {
      // After a failure the meters show only reservations, so that stale usage doesn't pass for current.
      const all = await call('GET /v1/usage', { signal }).catch(() => []);
      if (!signal.aborted) setUsage(new Map(all.map((each) => [each.node, each])));
      await sleep(USAGE_EVERY_MS);
    }
  }, []);
  return usage;
}

/** About five minutes. It is kept in the page, so that the cluster measures nothing while nobody looks. */
const MAX_SAMPLES = 60;

/** Each task's latest readings, oldest first, by the task's id. */
export type TaskHistories = ReadonlyMap<string, TaskStats[]>;

export function useTaskUsage(query: QueryOf<'GET /v1/stats'>): TaskHistories {
  const [histories, setHistories] = useState<TaskHistories>(new Map());
  useWhileVisible(
    async (signal) => {
      while (!signal.aborted) {
        const answer = await call('GET /v1/stats', { query, signal }).catch(messageOf);
        // After a failure each history is kept, and ends in an empty reading so that no stale figure passes for current.
        const rowsAfter = (before: TaskHistories): TaskStats[] =>
          typeof answer === 'string'
            ? [...before.values()].flatMap((history) =>
                history.slice(-1).map((last) => ({ ...last, cpus: null, memoryBytes: null, reason: answer })),
              )
            : answer;
        const extended = (before: TaskHistories, row: TaskStats): TaskStats[] =>
          [...(before.get(row.task) ?? []), row].slice(-MAX_SAMPLES);
        if (!signal.aborted)
          setHistories((before) => new Map(rowsAfter(before).map((row) => [row.task, extended(before, row)])));
        await sleep(USAGE_EVERY_MS);
      }
    },
    [query.of, query.node],
  );
  return histories;
}
