import { existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../support/eventually.ts';
import { lab } from '../support/lab.ts';

// The real tar, sync and rsync, behind scripts that can hold a move at a chosen point. Each host has its own /srv.

const HOLD =
  'hold() { [ -e /srv/gate/$1 ] && touch /srv/gate/$1.reached; while [ -e /srv/gate/$1 ]; do sleep 0.05; done; }';
const SCRIPTS = {
  tar: `case "$*" in
    *--version*) [ -e /srv/gate/no-tar ] && exit 1 ;;
    *--extract*)
      { head -c 200000; hold write; cat; } | tar "$@" || exit
      [ -e /srv/gate/corrupt ] && printf X | dd of="\${2#*=}/hard" conv=notrunc 2>/dev/null
      exit 0 ;;
    *--sparse*) ;;
    *) hold verify ;;
  esac
  exec tar "$@"`,
  sync: 'hold seal; exec sync "$@"',
  // `paused` holds a pass that is made while a container is frozen.
  rsync: `case "$*" in
    *--size-only*) [ -e /run/berth-frozen ] && hold paused ;;
    *--server*--daemon*) hold receive ;;
  esac
  exec rsync "$@"`,
};

/** The environment of an agent whose moves can be held. Without `hasRsync`, a volume is moved as one archive. */
export function gatedTools(dir, { hasRsync = false } = {}) {
  mkdirSync(join(dir, 'bin'), { recursive: true });
  for (const [name, script] of Object.entries({ ...SCRIPTS, ...(!hasRsync && { rsync: 'exit 127' }) }))
    writeFileSync(join(dir, 'bin', name), `#!/bin/sh\nPATH=\${PATH#*:}\n${HOLD}\n${script}\n`, { mode: 0o755 });
  return { PATH: `${join(dir, 'bin')}:${process.env.PATH}` };
}

export function gate(host, name) {
  const path = lab.path(host, 'srv', 'gate', name);
  mkdirSync(lab.path(host, 'srv', 'gate'), { recursive: true });
  rmSync(`${path}.reached`, { force: true });
  writeFileSync(path, '');
  return {
    reached: () => eventually(() => existsSync(`${path}.reached`), { intervalMs: 20 }),
    open: () => rmSync(path, { force: true }),
  };
}

export function openGates() {
  for (const host of lab.hosts) rmSync(lab.path(host, 'srv', 'gate'), { recursive: true, force: true });
}

export function folderOf(host, volume) {
  return lab.path(host, 'docker', 'volumes', volume, '_data');
}

export async function volumesOn(host) {
  return ((await lab.engine(host).listVolumes()).Volumes ?? []).map(({ Name }) => Name).sort();
}

/** A volume's tree as tools that have no part in a move see it. */
export function treeOf(host, volume, { wholeSeconds = false } = {}) {
  const script = `cd ${folderOf(host, volume)}
    find . -printf '%p %y %m %U:%G %n %l ${wholeSeconds ? '%Ts' : '%T@'}\\n' | sort | cat -v
    find . -type f -print0 | sort -z | xargs -0 cksum | cat -v`;
  return lab.output(host, ['sh', '-ec', script], { env: { LC_ALL: 'C' } });
}

/** The containers and images that agents make in order to reach a volume. */
export async function helpers() {
  const filters = { label: ['berth.helper'] };
  const lists = lab.hosts.flatMap((host) => [
    lab.engine(host).listContainers({ all: true, filters }),
    lab.engine(host).listImages({ filters }),
  ]);
  return (await Promise.all(lists)).flat();
}
