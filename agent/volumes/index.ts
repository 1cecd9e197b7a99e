import { MAX_STOCK_VOLUMES, type StockAnswer, TAKE_STOCK } from '../../shared/volumes.ts';
import type { HostContext } from '../facilities/context.ts';
import { type Facility, handle } from '../facilities/facility.ts';
import { waitAtMost } from '../wait.ts';
import { foundVolumeOf, isAnonymous, listVolumes } from './engine-volumes.ts';
import { PathLooker } from './paths.ts';

/** An agent that has just started can be connected before it has reached its engine. */
const FIRST_CONTACT_MS = 3000;

export async function openVolumes(context: HostContext): Promise<Facility> {
  const { clock } = context;
  const looker = new PathLooker(clock);
  const openedAtMs = clock.monotonicMs();
  let onEngine = (): void => undefined;
  const engineFound = new Promise<void>((resolve) => {
    onEngine = resolve;
  });

  async function takeStock(asked: string[], signal: AbortSignal): Promise<StockAnswer> {
    const paths = await looker.look(asked);
    const patienceMs = openedAtMs + FIRST_CONTACT_MS - clock.monotonicMs();
    if (patienceMs > 0) await waitAtMost(clock, patienceMs, signal, engineFound);
    const named = (await listVolumes(context.docker(), signal)).filter(({ Name }) => !isAnonymous(Name));
    // A part of the list would pass for all of it.
    if (named.length > MAX_STOCK_VOLUMES) throw new Error(`it has more than ${MAX_STOCK_VOLUMES} named volumes`);
    return { paths, volumes: named.map(foundVolumeOf) };
  }

  return {
    engineFound: () => onEngine(),
    handlers: [handle(TAKE_STOCK, ({ paths }, signal) => takeStock(paths, signal))],
  };
}
