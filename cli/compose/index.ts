export { type ComposeOptions, type LoadedProject, loadProject } from './load.ts';
