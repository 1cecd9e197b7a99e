const service = (name, replicas) => ({
  name,
  mode: 'replicated',
  replicas,
  task: { container: { image: 'app' }, placement: {} },
});

export const DEMO = { name: 'demo', services: [service('web', 2), service('db', 1)], keep: [] };
