import { rewriteTemplated } from '../../shared/model/container-templates.ts';
import type { Platform } from '../../shared/model/node.ts';
import { normalPlatform } from '../../shared/model/platform.ts';
import type { ContainerSpec } from '../../shared/model/spec.ts';
import { expandTemplates, type TemplateContext } from '../../shared/model/templates.ts';
import { baseOf } from '../core/state/queries.ts';
import type { Task } from '../core/state/records.ts';

const MACHINES = new Map([
  ['amd64', 'x86_64'],
  ['arm64', 'aarch64'],
  ['386', 'i686'],
]);

/** Swarm gives the architecture as `uname -m` does. */
export function machineOf(platform: Platform): string {
  const { arch = '', variant = 'v7' } = normalPlatform(platform);
  return arch === 'arm' ? `arm${variant}l` : (MACHINES.get(arch) ?? arch);
}

/** All of it holds for the task's life. Labels don't, so the CLI has filled those in. */
export function templateContextOf(task: Task): TemplateContext {
  const { id, slot, nodeId = '', grants } = task;
  const { service } = task.spec;
  const { hostname, platform } = grants?.node ?? {};
  return {
    Node: {
      ID: nodeId,
      ...(hostname !== undefined && { Hostname: hostname }),
      ...(platform && { Platform: { OS: platform.os, Architecture: machineOf(platform) } }),
    },
    Service: { ID: service, Name: service },
    Task: {
      ID: id,
      Name: `${service}.${slot}.${id}`,
      Slot: baseOf(task),
    },
  };
}

/** A task that was placed before templates were expanded has no note of its node, and keeps the text that it runs with. */
export function withTemplatesExpanded(task: Task): ContainerSpec {
  if (!task.grants?.node) return task.spec.container;
  const context = templateContextOf(task);
  return rewriteTemplated(task.spec.container, (text) => expandTemplates(text, context));
}
