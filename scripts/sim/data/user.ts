import type { RestoreStatus } from '../../../shared/api/restore.ts';
import { InputError, messageOf, Refusal, Unconfirmed } from '../../../shared/util/errors.ts';
import { DISK_FULL } from '../fakes/disk.ts';
import type { Folder } from '../fakes/storage.ts';
import type { Host } from '../host.ts';
import type { DataCluster } from './cluster.ts';
import { OTHER_IMAGE, otherProject, ownerOf, stackFor } from './files.ts';
import type { Command } from './scenario.ts';
import type { Remit } from './scope.ts';

/** A volume or a bound folder on one host. */
interface Target {
  host: Host;
  name: string;
  folder: Folder | undefined;
}

const ofStack =
  (stack: string): Remit =>
  (name) =>
    name.startsWith(`${stack}_`);

/** Gives commands through the API, and tells the checks what each of them asks for and permits. */
export class User {
  private readonly cluster: DataCluster;

  constructor(cluster: DataCluster) {
    this.cluster = cluster;
  }

  give(command: Command): void {
    const { journal } = this.cluster;
    this.carryOut(command).then(
      (answer) => answer !== undefined && journal.reach(`acknowledged: ${command.type}`),
      (error: unknown) => {
        if (error instanceof Unconfirmed) journal.reach(`refused for its risks: ${command.type}`);
        if (error instanceof Refusal || error instanceof InputError || error === DISK_FULL)
          journal.tell(() => `refused: ${messageOf(error)}`);
        else journal.violate('throws', `${command.type}: ${messageOf(error)}`);
      },
    );
  }

  private async carryOut(command: Command): Promise<unknown> {
    const { scope, stored, hosts, api } = this.cluster;
    switch (command.type) {
      case 'up': {
        const { project, only, pulls } = command;
        const { stack, replicas } = project;
        const remit: Remit = (name, before, after) => {
          const isSameTag = before?.spec.container.image === after?.spec.container.image;
          const digest = before?.spec.imageDigest;
          const keepsImage = !isSameTag || digest === undefined || digest === after?.spec.imageDigest;
          return name.startsWith(`${stack}_${only ?? ''}`) && (pulls === true || keepsImage);
        };
        const request = { params: { name: stack }, body: stackFor(project, only, pulls) };
        return this.change('PUT /v1/stacks/:name', request, { ...command, stack, remit, isSeveral: replicas !== 1 });
      }
      case 'scale': {
        const [{ stack, replicas }, service] = [command, `${command.stack}_db`];
        const remit: Remit = (name, before, after) => name === service && before?.spec === after?.spec;
        const body = { replicas: { [service]: replicas } };
        return this.change('POST /v1/scale', { body }, { ...command, stack, remit, isSeveral: replicas > 1 });
      }
      case 'rollback': {
        const { stack } = command;
        return this.change('POST /v1/rollback', { body: { name: stack } }, { ...command, remit: ofStack(stack) });
      }
      case 'up-other-project': {
        const { stack } = command;
        if (!stored.services.has(`${stack}_web`)) return undefined;
        const remit: Remit = (name, before) =>
          name === `${stack}_db` && (before?.spec.container.image ?? OTHER_IMAGE) === OTHER_IMAGE;
        const request = { params: { name: stack }, body: otherProject(stack) };
        return this.ask('PUT /v1/stacks/:name', request, scope.asked(remit));
      }
      case 'remove':
        return this.ask(
          'DELETE /v1/stacks/:name',
          { params: { name: command.stack } },
          scope.asked(ofStack(command.stack)),
        );
      case 'restart': {
        const params = { name: `${command.stack}_db` };
        return this.ask(
          'POST /v1/services/:name/restart',
          { params },
          scope.asked((name) => name === params.name),
        );
      }
      case 'availability':
      case 'node-rm': {
        const params = { name: hosts.find(({ name }) => name === command.host)?.nodeName ?? command.host };
        if (command.type === 'node-rm') return this.removeNode(params.name);
        return api('PATCH /v1/nodes/:name', { params, body: { availability: command.availability } });
      }
      case 'empty': {
        const name = hosts.find((host) => host.name === command.host)?.nodeName ?? command.host;
        return api('POST /v1/nodes/:name/empty', { params: { name } });
      }
      case 'failover':
        return this.failOver(command);
      case 'confirm':
        return this.confirm();
      default:
        return this.forVolume(command);
    }
  }

  /** As the manual says to, for a node that is gone for good. */
  removeNode(name: string): Promise<unknown> {
    const { stored, rows, api } = this.cluster;
    const node = stored.nodeNamed(name);
    const abandon = (): void => rows.abandon((id) => id === node?.id);
    abandon();
    return api('DELETE /v1/nodes/:name', { params: { name }, query: { force: true } }).finally(abandon);
  }

  private async failOver({ stack, isForced }: Extract<Command, { type: 'failover' }>): Promise<unknown> {
    const { api, failovers, journal } = this.cluster;
    const [route, params] = ['POST /v1/services/:name/failover', { name: `${stack}_db` }];
    try {
      return await api(route, { params });
    } catch (error) {
      if (!(error instanceof Unconfirmed && isForced)) throw error;
      journal.tell(() => `forced: ${error.risks.join('; ')}`);
      failovers.forced.add(stack);
      return api(route, { params, query: { force: true } });
    }
  }

  /** A user who confirms has been shown which nodes were not heard. */
  private async confirm(): Promise<unknown> {
    const { stored, rows, api } = this.cluster;
    const accept = ({ nodes, backupTakenAt }: RestoreStatus): boolean => {
      const heard = nodes.flatMap(({ name, heard }) => (heard ? stored.nodeNamed(name)?.id : []));
      if (backupTakenAt) rows.abandon((id) => !heard.includes(id));
      return backupTakenAt !== null;
    };
    if (!accept(await api<RestoreStatus>('GET /v1/restore'))) return undefined;
    const askedAtMs = this.cluster.time.nowMs;
    const isConfirmed = accept(await api<RestoreStatus>('POST /v1/restore/confirm'));
    if (isConfirmed) rows.confirmed(askedAtMs);
    return isConfirmed;
  }

  private async forVolume(command: Extract<Command, { index: number }>): Promise<unknown> {
    const { rows, hosts, api } = this.cluster;
    const { stack, type } = command;
    const targets = this.targetsOf(stack).filter(({ folder }) => folder || !type.startsWith('volume-'));
    const target = targets[command.index % targets.length];
    if (!target) return undefined;
    const { host, name, folder } = target;
    const [params, node] = [{ name }, host.nodeName];
    switch (command.type) {
      case 'move': {
        const others = hosts.filter((other) => other !== host);
        const to = others[command.to % others.length]?.nodeName ?? node;
        return api('POST /v1/volumes/:name/move', { params, body: { to } });
      }
      case 'use-original': {
        const body = { to: node, useOriginal: true };
        return this.ask('POST /v1/volumes/:name/move', { params, body }, rows.permit({ stack, isMarked: true }));
      }
      case 'cancel-move':
        return api('DELETE /v1/volumes/:name/move', { params });
      case 'unpin':
        return this.ask('POST /v1/unpin', { body: { name, node } }, rows.permit({ stack }));
      default: {
        const query = { node, forget: type === 'volume-forget' };
        const removes = query.forget ? undefined : { host: host.name, volume: name };
        return this.ask('DELETE /v1/volumes/:name', { params, query }, rows.permit({ stack, folder, removes }));
      }
    }
  }

  private targetsOf(stack: string): Target[] {
    const { hosts, storages, sources } = this.cluster;
    return [...sources].flatMap(([name, user]) =>
      hosts.flatMap((host) => {
        const folder = storages.get(host.name)?.volumes.get(name)?.folder;
        return user === ownerOf(stack) && (folder || name.startsWith('/')) ? { host, name, folder } : [];
      }),
    );
  }

  /** A command that may be refused for its risks. */
  private async change(
    route: string,
    request: object,
    { stack, remit, isForced, isSeveral }: { stack: string; remit: Remit; isForced: boolean; isSeveral?: boolean },
  ): Promise<unknown> {
    const { rows, scope, journal } = this.cluster;
    if (isSeveral && !rows.hasRows(`${stack}_db`)) rows.replicated.add(stack);
    try {
      return await this.ask(route, request, scope.asked(remit), rows.changing(stack));
    } catch (error) {
      if (!(error instanceof Unconfirmed && isForced)) throw error;
      journal.tell(() => `forced: ${error.risks.join('; ')}`);
      journal.reach('a change is forced');
      rows.forced.add(ownerOf(stack));
      if (isSeveral) rows.replicated.add(stack);
      return this.ask(route, { ...request, query: { force: true } }, scope.asked(remit), rows.permit({ stack }));
    }
  }

  /** A command that failed on its way may have been carried out in part, so only a plain no counts as a refusal. */
  private async ask(route: string, request: object, ...listeners: ((isRefused: boolean) => void)[]): Promise<unknown> {
    let isRefused = false;
    try {
      return await this.cluster.api(route, request);
    } catch (error) {
      isRefused = error instanceof InputError || (error instanceof Refusal && error.code !== 'unavailable');
      throw error;
    } finally {
      for (const listener of listeners) listener(isRefused);
    }
  }
}
