export { splitSlotName } from './slots.ts'; // moved
