import type { Row } from './draft.ts';
import { MODES } from './network.ts';

const CNI_MODE = /^cni\/[a-zA-Z0-9][\w.-]*$/;

export const networkMode: Row = (field, { container }) => {
  if (!MODES.includes(field.text) && !CNI_MODE.test(field.text)) {
    field.node.fail(
      `Berth can't honour the network_mode ${field.node.shown()}; it takes ${MODES.join(', ')} and cni/NAME`,
    );
  }
  container.networkMode = field.text;
};
