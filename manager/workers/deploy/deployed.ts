// The step of a deploy that fills in what the cluster knows better than the Compose file does.

import type { ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { autoUpdatedImage, noteWrittenImage } from '../../core/commands/image-updates.ts';
import type { State } from '../../core/state/state.ts';
import type { DeployParts, Preparation } from './prepare.ts';

/** A service as it is to be deployed: on the tag that `auto_update` has reached, and with its project's node by id. */
function completed(state: State, stack: string, service: ServiceSpec): ServiceSpec {
  const { container, placement } = service.task;
  const image = autoUpdatedImage(state, `${stack}_${service.name}`, container.image);
  const node = state.nodesByName.get(placement.projectNodeId ?? '');
  const task = {
    ...service.task,
    ...(image && { container: { ...container, image, imageSource: undefined } }),
    ...(node && { placement: { ...placement, projectNodeId: node.id } }),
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
