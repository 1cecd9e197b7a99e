export { type ComposeOptions, type LoadedProject, loadProject } from './load.ts';
export { toStackSpec } from './translate/stack.ts';
