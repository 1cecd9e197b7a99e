export { readPosition } from './store.ts'; // moved
