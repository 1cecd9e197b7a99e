export { inParts, PART_SLOTS, type Paced } from './services.ts'; // moved
