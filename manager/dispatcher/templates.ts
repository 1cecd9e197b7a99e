import { rewriteTemplated } from '../../shared/model/container-templates.ts';
import type { Platform } from '../../shared/model/node.ts';
import { normalPlatform } from '../../shared/model/platform.ts';
import type { ContainerSpec } from '../../shared/model/spec.ts';
import { expandTemplates, type TemplateContext } from '../../shared/model/templates.ts';
import { baseOf } from '../core/state/queries.ts';
import type { Task } from '../core/state/records.ts';

// Expands Swarm's templates, such as `{{.Task.Slot}}`, in a task's container.

const MACHINES = new Map([
  ['amd64', 'x86_64'],
  ['arm64', 'aarch64'],
  ['386', 'i686'],
]);

/** A platform's architecture as `uname -m` names it, which is how Swarm does. */
export function unameMachineOf(platform: Platform): string {
  const { arch = '', variant = 'v7' } = normalPlatform(platform);
  return arch === 'arm' ? `arm${variant}l` : (MACHINES.get(arch) ?? arch);
}

/** The values for a task's templates. They hold for the task's life. Labels can change, so the CLI expands those. */
export function templateContextOf(task: Task): TemplateContext {
  const { id, slot, nodeId = '', grants } = task;
  const { service } = task.spec;
  const { hostname, platform } = grants?.node ?? {};
  return {
    Node: {
      ID: nodeId,
      ...(hostname !== undefined && { Hostname: hostname }),
      ...(platform && { Platform: { OS: platform.os, Architecture: unameMachineOf(platform) } }),
    },
    Service: { ID: service, Name: service },
    Task: {
      ID: id,
      Name: `${service}.${slot}.${id}`,
      Slot: baseOf(task),
    },
  };
}

/** A task's container with its templates expanded. Only a task that has templates is granted its node's values. */
export function withTemplatesExpanded(task: Task): ContainerSpec {
  if (!task.grants?.node) return task.spec.container;
  const context = templateContextOf(task);
  return rewriteTemplated(task.spec.container, (text) => expandTemplates(text, context));
}
