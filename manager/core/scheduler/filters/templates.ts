import { usesTemplates } from '../../../../shared/model/container-templates.ts';
import type { Check, Filter } from '../filter.ts';

const NOTE_NODE: Check = {
  kind: 'admission',
  test: () => true,
  explain: () => ({ message: '' }),
  grant: ({ node }) => ({ node: { hostname: node.hostname, platform: node.fingerprint.platform } }),
};

/** Refuses no node. It notes what templates say of the node, since a host can be renamed under a running task. */
export const templates: Filter = {
  name: 'templates',
  summary: () => '',
  checks: ({ container }) => (usesTemplates(container) ? [NOTE_NODE] : []),
};
