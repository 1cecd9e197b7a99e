import { existsSync } from 'node:fs';
import { Lab } from '../../scripts/lab/lab.ts';

export default async function setup(project) {
  if (process.getuid?.() !== 0) throw new Error('the tests on real engines need root; `--project unit` runs the rest');
  // A run that was killed could not take its lab down.
  for (const name of Lab.names()) {
    const owner = /^test-(\d+)/.exec(name)?.[1];
    if (owner && !existsSync(`/proc/${owner}`)) await new Lab(name).down();
  }
  const lab = await Lab.up(`test-${process.pid}`);
  project.provide('lab', lab.name);
  return () => lab.down();
}
