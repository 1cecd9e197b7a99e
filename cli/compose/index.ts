export { type ComposeOptions, type LoadedProject, loadProject } from './load.ts';
export { displayPath, readText } from './read/text.ts';
export { toStackSpec } from './translate/stack.ts';
