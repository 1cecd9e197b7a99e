export { updateMessage, updateWarnings } from './reasons.ts'; // moved
