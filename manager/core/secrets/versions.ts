export { keepVersion } from './objects.ts'; // moved
