export const OWNER = { clusterId: 'c1', nodeName: 'n1' };

export function task(id, container = {}, rest = {}) {
  return {
    id,
    stack: 'demo',
    service: 'demo_web',
    slot: id,
    desired: 'running',
    ...rest,
    container: { image: 'box:1', ...container },
  };
}

export function memoryState(files = new Map()) {
  const state = {
    files,
    writes: 0,
    pathOf: (file) => `/data/${file}`,
    read: async (file) => files.get(file),
    async write(file, text) {
      state.writes++;
      files.set(file, text);
    },
    remove: async (file) => void files.delete(file),
  };
  return state;
}

export function recordingLog() {
  const lines = [];
  const record = (fields, message) => void lines.push(`${message} ${JSON.stringify(fields)}`);
  return { lines, debug: record, info: record, warn: record, error: record };
}
