import { usesTemplates } from '../../../../shared/model/container-templates.ts';
import type { Check, Filter } from '../filter.ts';

const NOTE_NODE: Check = {
  kind: 'admission',
  test: () => true,
  explain: () => ({ message: '' }),
  grant: ({ node }) => ({ node: { hostname: node.hostname, platform: node.fingerprint.platform } }),
};

/**
 * Refuses no node. It records the node's values for templates in the task's grants, so that renaming the host doesn't
 * change a running container.
 */
export const templates: Filter = {
  name: 'templates',
  summary: () => '',
  checks: ({ container }) => (usesTemplates(container) ? [NOTE_NODE] : []),
};
