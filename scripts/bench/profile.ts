/** Node's flags for a CPU profile of a process, if there is a folder for it. */
export function profileFlags(folder: string | undefined, name: string): string[] {
  return folder ? ['--cpu-prof', `--cpu-prof-dir=${folder}`, `--cpu-prof-name=${name}.cpuprofile`] : [];
}
