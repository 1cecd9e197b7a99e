import type { StackSpec } from '../../shared/model/spec.ts';
import { isAnonymous, isForerunner, type Stranger } from '../../shared/volumes.ts';
import { describe, mountedOf } from '../data/mounts.ts';

/** What a stack's author should know of the containers that are not Berth's, and have its data. */
export function strangerWarnings(stack: StackSpec, strangers: (Stranger & { node: string })[]): string[] {
  const warnings = stack.services.flatMap(({ name, task }) => {
    const service = `${stack.name}_${name}`;
    const mounts = task.container.mounts ?? [];
    const written = mounts.flatMap((mount) => mountedOf(task, mount)).filter(({ writes }) => writes);
    return strangers.flatMap((stranger) => {
      const { source, target } = stranger;
      const who = `the container ${stranger.container} on ${stranger.node}`;
      const mounted = written.find((each) => each.name === source);
      if (!mounted) {
        const isLeft = isAnonymous(source) && stranger.project === stack.name && stranger.service === name;
        return isLeft
          ? [
              `${service} doesn't take over the anonymous volume that ${who} has at ${target}; copy what matters into a named volume first`,
            ]
          : [];
      }
      return isForerunner(stranger, stack.name, name, !mounted.isLifted && !mounted.isNetworked)
        ? [
            `${service} won't start beside ${who}, which writes to ${describe(mounted)}; stop that first ("docker compose down" without -v, or "docker stack rm")`,
          ]
        : [`${service} writes to ${describe(mounted)}, and so can ${who}, which is not Berth's`];
    });
  });
  return [...new Set(warnings)];
}
