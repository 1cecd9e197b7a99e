export { replicated } from './modes.ts'; // moved
export { resized } from './scaling.ts'; // moved
