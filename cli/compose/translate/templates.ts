import { rewriteTemplated } from '../../../shared/model/container-templates.ts';
import { expandTemplates, hasTemplates, type TemplateContext } from '../../../shared/model/templates.ts';
import { showKey } from '../tree.ts';
import type { Draft } from './draft.ts';

/** A stand-in for the values that the manager has for a task, to find the templates that it couldn't expand. */
const ANY_TASK: TemplateContext = {
  Node: { ID: '', Hostname: '', Platform: { OS: '', Architecture: '' } },
  Service: { ID: '', Name: '' },
  Task: { ID: '', Name: '', Slot: '' },
};

/** Fills in the service's labels here, so that changing one that a template reads replaces the tasks. */
export function applyTemplates({ stack, service, spec, container, warn }: Draft): void {
  const fromSwarm = { 'com.docker.stack.namespace': stack, 'com.docker.stack.image': container.image };
  const context = { Service: { Labels: { ...spec.labels, ...fromSwarm } } };
  const expanded = rewriteTemplated(container, (written, key, name) => {
    const text = expandTemplates(written, context);
    if (hasTemplates(expandTemplates(text, ANY_TASK))) {
      const field = service.get(key) ?? service;
      const [at, place] = name === undefined ? [field, key] : [field.get(name) ?? field, `${key}.${showKey(name)}`];
      warn(at, `a template in ${place} is not one that Berth expands, and stays as it is`);
    }
    return text;
  });
  Object.assign(container, expanded);
}
