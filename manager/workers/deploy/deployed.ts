// The step of a deploy that fills in what the cluster knows better than the Compose file does.

import type { ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { autoUpdatedImage, noteWrittenImage } from '../../core/commands/image-updates.ts';
import type { State } from '../../core/state/state.ts';
import type { DeployParts, Preparation } from './prepare.ts';

/** The id of the node that `x-berth.project_node` names. A service may keep a node that has been removed. */
function projectNodeIdOf(state: State, service: string, given: string): string {
  const node = state.nodes.get(given) ?? state.nodesByName.get(given);
  if (node || state.services.get(service)?.spec.placement.projectNodeId === given) return node?.id ?? given;
  const wayOut = 'name the node that has the folders which the service binds';
  throw new InputError(`${service}: x-berth.project_node is ${given}, and there is no such node; ${wayOut}`);
}

/** A service as it is to be deployed: on the tag that `auto_update` has reached, and with its project's node by id. */
function completed(state: State, stack: string, service: ServiceSpec): ServiceSpec {
  const { container, placement } = service.task;
  const image = autoUpdatedImage(state, `${stack}_${service.name}`, container.image);
  const projectNodeId =
    placement.projectNodeId && projectNodeIdOf(state, `${stack}_${service.name}`, placement.projectNodeId);
  const task = {
    ...service.task,
    ...(image && { container: { ...container, image, imageSource: undefined } }),
    ...(projectNodeId && { placement: { ...placement, projectNodeId } }),
  };
  return { ...service, task };
}

export async function withDeployed({ loop }: Pick<DeployParts, 'loop'>, sent: StackSpec): Promise<Preparation> {
  const services = await loop.read((state) => sent.services.map((service) => completed(state, sent.name, service)));
  const warnings = services.flatMap(({ name, task: { container } }, index) =>
    container.image === sent.services[index]?.task.container.image
      ? []
      : `${sent.name}_${name} stays on ${container.image}, to which auto_update has moved it; write that in the file`,
  );
  return {
    stack: { ...sent, services },
    warnings,
    record({ state }) {
      for (const { name, task } of sent.services) noteWrittenImage(state, `${sent.name}_${name}`, task.container.image);
    },
  };
}
