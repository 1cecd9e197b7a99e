export type { EtcdOptions } from './connection.ts'; // moved
