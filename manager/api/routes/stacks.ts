// Deploying and changing stacks, and reading their services and tasks.

import type { Applied } from '../../../shared/api/schemas.ts';
import type { Deployed } from '../../../shared/api/stacks.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { KeyedMutex } from '../../../shared/util/keyed-mutex.ts';
import { someNames } from '../../../shared/util/text.ts';
import { updateImages } from '../../core/commands/image-updates.ts';
import { rebalance } from '../../core/commands/rebalance.ts';
import {
  deployStack,
  removeStack,
  restartServices,
  rollBack,
  scaleServices,
  startServices,
  stopServices,
} from '../../core/commands/stacks.ts';
import { planRebalance } from '../../core/plan/plan.ts';
import { findServices } from '../../core/state/find.ts';
import type { Entry, Transaction } from '../../core/state/transaction.ts';
import { deployedView, stackViews } from '../../core/views/export/stacks.ts';
import { historyOf } from '../../core/views/history.ts';
import { progressOf } from '../../core/views/progress.ts';
import { serviceViews } from '../../core/views/services.ts';
import { taskViews } from '../../core/views/tasks.ts';
import { explain } from '../../core/views/why.ts';
import { netChanges } from '../../store/codec.ts';
import { type DeployParts, type Preparation, prepareStack } from '../../workers/deploy/prepare.ts';
import type { ApiParts, Handlers } from '../context.ts';
import type { Guard } from '../guard/guard.ts';

type Parts = DeployParts &
  Pick<ApiParts, 'planner'> & {
    guard: Pick<Guard, 'tokenOf'>;
    updates: Pick<ApiParts['updates'], 'latest' | 'outdated'>;
  };

/**
 * Runs a command, and adds `entry` to the audit trail if the command changed something and left no entry of its own. A
 * deploy that only retries failed tasks is such a command.
 */
function audited<Result>(tx: Transaction, entry: Entry, command: () => Result): Result {
  const sequence = tx.state.lastAuditSequence;
  const { result, changes } = tx.track(command);
  if (tx.state.lastAuditSequence > sequence) return result;
  if (netChanges(changes).some(({ before, after }) => !sameContent(before, after))) tx.audit(entry);
  return result;
}

/** A deploy's transaction: records what its preparation found, deploys the stack, and leaves both in the audit trail. */
function deployPrepared(
  tx: Transaction,
  { stack, consent, record }: Required<Preparation>,
  actor: string,
  isForced: boolean | undefined,
): Applied {
  const about = { stack: stack.name, actor };
  return audited(tx, { type: 'stack.deployed', message: `${stack.name} was deployed again`, ...about }, () => {
    for (const change of tx.track(() => record(tx)).changes) {
      if (change.kind !== 'login' || !change.after) continue;
      const message = `the login of ${stack.name} to ${change.after.registry} was set`;
      tx.audit({ type: 'login.set', message, ...about });
    }
    return deployStack(tx, stack, actor, { ...consent, isForced });
  });
}

async function withYaml(reading: Promise<Omit<Deployed, 'yaml'>>): Promise<Deployed> {
  const [view, { composeYaml }] = await Promise.all([reading, import('../../../shared/util/compose-yaml.ts')]);
  return { ...view, yaml: composeYaml(view.compose) };
}

export function stackRoutes(parts: Parts) {
  const { loop, guard, inventory, planner, updates } = parts;
  // A deploy goes by the stack as it was when the deploy began, as in keeping its images. So a stack's deploys take turns.
  const deploys = new KeyedMutex();

  return {
    'PUT /v1/stacks/:name': async ({ body, params, query, raw }) => {
      if (body.name !== params.name) throw new InputError('the stack in the body is not the one in the path');
      return deploys.take(body.name, async () => {
        const prepared = await prepareStack(parts, body);
        // The token is checked again: it may have expired or been revoked while registries and nodes were asked.
        const applied = await loop.submit((tx) =>
          deployPrepared(tx, prepared, guard.tokenOf(raw, 'admin').name, query.force),
        );
        return { ...applied, warnings: [...prepared.warnings, ...applied.warnings] };
      });
    },

    'POST /v1/plan': async ({ body }) => {
      const prepared = await prepareStack(parts, body);
      const plan = await planner.plan(prepared);
      return { ...plan, warnings: [...prepared.warnings, ...plan.warnings] };
    },

    'DELETE /v1/stacks/:name': ({ params, token }) => loop.submit((tx) => removeStack(tx, params.name, token.name)),

    'POST /v1/scale': async ({ body: { replicas }, query, token }) => {
      await inventory.refreshFor((state) =>
        Object.entries(replicas).map(([name, count]) => (count > 1 ? state.services.get(name) : undefined)),
      );
      return loop.submit((tx) => scaleServices(tx, replicas, token.name, { isForced: query.force }));
    },

    'POST /v1/rollback': async ({ body: { name, revision }, query, token: { name: actor } }) => {
      await inventory.refreshFor((state) => findServices(state, name));
      const entry = { type: 'stack.rolled-back', message: `${name} was rolled back`, actor };
      return loop.submit((tx) =>
        audited(tx, entry, () => rollBack(tx, name, revision, actor, { isForced: query.force })),
      );
    },

    'POST /v1/services/:name/restart': ({ params, token }) =>
      loop.submit((tx) => restartServices(tx, [`service/${params.name}`], token.name)),
    'POST /v1/restart': ({ body, token }) => loop.submit((tx) => restartServices(tx, body.names, token.name)),
    'POST /v1/stop': ({ body, token }) => loop.submit((tx) => stopServices(tx, body.names, token.name)),
    'POST /v1/start': async ({ body: { names }, query, token: { name: actor } }) => {
      await inventory.refreshFor((state) => findServices(state, ...names));
      const entry = { type: 'service.started', message: `the failed tasks of ${someNames(names)} were retried`, actor };
      return loop.submit((tx) => audited(tx, entry, () => startServices(tx, names, actor, { isForced: query.force })));
    },
    'POST /v1/update': async ({ body: { names }, token }) => {
      const found = await updates.latest(names);
      return loop.submit((tx) => updateImages(tx, names, found, token.name));
    },
    'POST /v1/plan/change': async ({ body }) => {
      const found = body.action === 'update' ? await updates.latest(body.names) : undefined;
      return planner.planChange(body, found);
    },
    'GET /v1/outdated': ({ query, token }) =>
      updates.outdated(query.of, query.refresh ?? false, token.kind === 'admin'),
    'GET /v1/stacks': () => loop.read(stackViews),
    'GET /v1/export/masked': ({ query }) =>
      withYaml(loop.read((state, nowMs) => deployedView(state, query, 'masked', nowMs))),
    'GET /v1/export': ({ query, token }) => {
      if (token.kind !== 'admin')
        return withYaml(loop.read((state, nowMs) => deployedView(state, query, 'masked', nowMs)));
      const reveal = (tx: Transaction): Omit<Deployed, 'yaml'> => {
        const view = deployedView(tx.state, query, 'whole', tx.nowMs);
        const message = `the settings of ${query.of} were read, with their values`;
        tx.audit({ type: 'stack.exported', message, stack: view.stack, actor: token.name });
        return view;
      };
      return withYaml(loop.submit(reveal));
    },

    'POST /v1/rebalance': async ({ body, token }) => {
      await inventory.refreshFor((state) => [...state.services.values()]);
      return loop.submit((tx) => rebalance(tx, body.names, token.name));
    },

    'POST /v1/rebalance/plan': ({ body }) => loop.read((state, nowMs) => planRebalance(state, nowMs, body.names)),

    'GET /v1/stacks/:name/history': ({ params }) => loop.read((state, nowMs) => historyOf(state, nowMs, params.name)),

    'GET /v1/services': () => loop.readPaced(serviceViews),

    'GET /v1/services/:name/why': ({ params }) => loop.read((state, nowMs) => explain(state, params.name, nowMs)),

    'GET /v1/tasks': ({ query }) => loop.read((state) => taskViews(state, query)),

    'GET /v1/progress': ({ query }) =>
      loop.readPaced((state, nowMs) => progressOf(state, nowMs, { ...query, services: query.services?.split(',') })),
  } satisfies Partial<Handlers>;
}
