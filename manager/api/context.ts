import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Server } from 'node:https';
import type { FastifyBaseLogger, FastifyInstance } from 'fastify';
import type { ZodTypeProvider } from 'fastify-type-provider-zod';
import type { Clock } from '../../shared/util/clock.ts';
import type { Log } from '../../shared/util/log.ts';
import type { Peers } from '../cluster/process.ts';
import type { Node, Token } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import type { Dispatcher } from '../dispatcher/dispatcher.ts';
import type { Loop } from '../loop.ts';
import type { LookUps } from '../workers/images/look-up.ts';
import type { ImageStore } from '../workers/images/store.ts';
import type { InventoryWorker } from '../workers/inventory/inventory.ts';
import type { Vault } from '../workers/secrets/vault.ts';
import type { Access } from './auth.ts';
import type { Guard } from './guard/guard.ts';

declare module 'fastify' {
  interface FastifyContextConfig {
    /** A route that doesn't say is for admins. */
    access?: Access | 'node' | 'anyone';
    /** It is no GET, and is allowed all the same while a restore waits to be confirmed. */
    whileRestoring?: boolean;
    /** How many of these one token may have open. */
    streams?: { what: string; limit: number };
    /** It is still answered if it revokes the token that it came with. */
    mayEndItsToken?: boolean;
  }
  interface FastifyRequest {
    token: Token;
    /** In place of a token, on a route for nodes. */
    node: Node;
  }
}

export type Api = FastifyInstance<Server, IncomingMessage, ServerResponse, FastifyBaseLogger, ZodTypeProvider>;

/** What the API's own long-lived parts are made from. */
export interface BaseParts {
  /** For credentials only. Routes read through the loop, and so see only what is durable. */
  state: State;
  loop: Loop;
  dispatcher: Dispatcher;
  guard: Guard;
  clock: Clock;
  log: Log;
  peers: Peers;
  caHash: string;
  managers: string[];
  lookUpImages: boolean;
  vault: Vault;
  /** The manager's own, in the data directory. */
  folder: string;
  /** Aborted when the manager stops. */
  stopping: AbortSignal;
}

export interface ApiParts extends BaseParts {
  imageStore: ImageStore;
  lookUps: LookUps;
  stock: InventoryWorker;
}

/** For a GET that tells nothing of the cluster. Its connection stays a stranger's. */
export const ANYONE = { access: 'anyone' } as const;
export const NODE = { access: 'node' } as const;
export const READ = { access: 'read' } as const;
