import type { StandbyView } from '../../../shared/api/volumes.ts';
import { DEFAULT_MAX_LAG_MS } from '../../../shared/model/copies.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { whyNoStandby } from '../storage/messages.ts';

/** Null for a service that asks for no standby, and shares no data with one that does. */
export function standbyView(state: State, service: Service, nowMs: number): StandbyView | null {
  const standby = state.volumes.standbyOf(service.name);
  const config = state.services.get(standby?.service)?.standby ?? service.standby;
  if (!config) return null;
  const { copy } = standby ?? {};
  return {
    node: state.nodes.get(standby?.nodeId)?.name ?? null,
    failover: config.failover ?? 'manual',
    asOf: copy ? new Date(copy.asOfMs).toISOString() : null,
    lagMs: copy ? Math.max(0, nowMs - copy.asOfMs) : null,
    maxLagMs: config.maxLagMs ?? DEFAULT_MAX_LAG_MS,
    pausedMs: copy?.pausedMs ?? null,
    sentBytes: copy?.sentBytes ?? null,
    problem: standby ? (standby.problem ?? null) : whyNoStandby(service),
  };
}
