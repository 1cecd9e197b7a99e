import { useState } from 'preact/hooks';
import type { OverviewLine } from '../../../../shared/api/overview.ts';
import type { NodeUsage } from '../../../../shared/protocol/usage.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { ApiError, isRelayed, lines, read, secret, signOut } from './api.ts';
import { keepOpen, sleep, useWhileVisible } from './hooks.ts';
import { Model } from './model.ts';
import { useValue } from './value.ts';

const USAGE_EVERY_MS = 5000;

export interface Live {
  model?: Model;
  /** Why it isn't live. The model is then the last that was known. */
  lost?: string;
  /** The page has no credential that holds. The message is left out if it has shown none. */
  barred?: { message?: string };
}

export function useLive(): Live {
  const [live, setLive] = useState<Live>({});
  const shown = useValue(secret);

  async function follow(signal: AbortSignal): Promise<void> {
    const model = new Model();
    let waiting: OverviewLine[] = [];
    for await (const batch of lines<OverviewLine>('overview?follow=true', signal)) {
      for (const line of batch) {
        waiting.push(line);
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
    setLive(({ barred }) => ({ barred: { message: shown || isRelayed() ? error.message : barred?.message } }));
    // `berth ui` may yet find a new token, as after a manager's restart.
    if (isRelayed()) return;
    stop();
    signOut();
  }

  useWhileVisible(
    (visible) => {
      const end = new AbortController();
      const signal = AbortSignal.any([visible, end.signal]);
      if (!shown) setLive(({ barred }) => ({ barred }));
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

/** The manager asks every node for this, so only the pages that show it use it. */
export function useUsage(): UsageByNode {
  const [usage, setUsage] = useState<UsageByNode>(new Map());
  useWhileVisible(async (signal) => {
    while (!signal.aborted) {
      // Without an answer the meters show reservations alone, rather than old figures as if they were new.
      const all = await read<NodeUsage[]>('usage', signal).catch(() => []);
      if (!signal.aborted) setUsage(new Map(all.map((each) => [each.node, each])));
      await sleep(USAGE_EVERY_MS);
    }
  }, []);
  return usage;
}
