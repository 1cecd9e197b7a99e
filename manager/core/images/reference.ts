export { imageReferenceOf } from './pinning.ts'; // moved
