import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/**
 * A folder of plugins that note each call and then run the shell text given for them. While `hold` is in force for a
 * call, it waits before that. `fail` has it answer with an error instead.
 */
export function watchedPlugins(dir, plugins) {
  mkdirSync(dir, { recursive: true });
  for (const [type, body] of Object.entries(plugins)) {
    const script = `#!/bin/sh
      config=$(cat)
      printf '{"call":"%s ${type}","id":"%s","netns":"%s","args":"%s","config":%s}\\n' "$CNI_COMMAND" "$CNI_CONTAINERID" "$CNI_NETNS" "$CNI_ARGS" "$config" >>${dir}/calls
      for _ in $(seq 1200); do [ -e "${dir}/hold $CNI_COMMAND ${type}" ] || break; sleep 0.05; done
      if cat "${dir}/fail $CNI_COMMAND ${type}" 2>/dev/null; then exit 1; fi
      # The agent that was to read this may be dead.
      answer=$(printf %s "$config" | ${body}); code=$?
      printf %s "$answer"; exit $code`;
    writeFileSync(join(dir, type), script, { mode: 0o755 });
  }
  const calls = () =>
    (existsSync(join(dir, 'calls')) ? readFileSync(join(dir, 'calls'), 'utf8').split('\n').slice(0, -1) : []).map(
      (line) => JSON.parse(line),
    );
  return {
    dir,
    calls,
    /** The calls made since the last time this was called. */
    take() {
      const taken = calls();
      rmSync(join(dir, 'calls'), { force: true });
      return taken;
    },
    hold: (call) => writeFileSync(join(dir, `hold ${call}`), ''),
    fail: (call, error) => writeFileSync(join(dir, `fail ${call}`), JSON.stringify(error)),
    mend(call) {
      for (const fault of ['hold', 'fail']) rmSync(join(dir, `${fault} ${call}`), { force: true });
    },
  };
}

export const namesOf = (calls) => calls.map(({ call }) => call);
