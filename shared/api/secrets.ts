// The API's bodies for secrets, configs and binds.

import { z } from 'zod';
import { ObjectKind } from '../model/secrets.ts';
import { StackName } from '../model/values.ts';
import type { Call } from '../protocol/call.ts';
import { SINCE } from '../protocol/gates.ts';

export const ObjectRequest = z.object({ base64: z.base64() });

/** A secret or config that stacks name as `external`. */
export const ObjectView = z.object({
  kind: ObjectKind,
  name: z.string(),
  /** Changes whenever the content does, and reveals nothing about it. */
  version: z.string(),
  createdAt: z.string(),
  updatedAt: z.string(),
  usedBy: z.array(z.string()),
  /** The services in `usedBy` that keep an earlier version until their next deploy. */
  outdated: z.array(z.string()),
});

export const ObjectChange = ObjectView.extend({ action: z.enum(['create', 'update', 'unchanged']) });

/** Identifies a folder on one running machine, so that an agent can tell whether it sees the same folder as a CLI. */
export const FolderIdentity = z.object({
  /** The kernel's boot id and the network namespace. A machine id won't do: clones of a VM share it. Empty away from Linux. */
  system: z.string().max(200),
  directory: z.string().max(4096),
  /** The folder's device and inode. */
  inode: z.string().max(100),
});

/** What a CLI says of its machine. `whereabouts` is the released name for the project's folder. */
export const LocateRequest = z.object({
  stack: StackName,
  hostname: z.string().max(255),
  addresses: z.array(z.string().max(64)).max(1000),
  whereabouts: FolderIdentity,
});

export const Location = z.object({
  /** The node that the asking machine is. */
  node: z.object({ id: z.string(), name: z.string() }).nullable(),
  /** The stack's services, by their names in the file, that have copies of their binds or have run on other nodes. */
  elsewhere: z.array(z.string()),
  /** The stack's services that bind their project's folder on a node, by their names in the file. */
  folders: z.array(
    z.object({
      service: z.string(),
      node: z.object({ id: z.string(), name: z.string() }),
      /** The source of each bind, by its target. */
      binds: z.record(z.string(), z.string()),
    }),
  ),
  /** The paths that the stack's other services bind, by their names in the file. */
  hostPaths: z.record(z.string(), z.array(z.string())),
});

/** Asks an agent whether it sees this same folder. */
export const SEES_FOLDER: Call<FolderIdentity, boolean> = {
  name: 'sees-folder',
  since: SINCE.secrets,
  params: FolderIdentity,
  result: z.boolean(),
};

export type ObjectView = z.infer<typeof ObjectView>;
export type ObjectChange = z.infer<typeof ObjectChange>;
export type FolderIdentity = z.infer<typeof FolderIdentity>;
export type LocateRequest = z.infer<typeof LocateRequest>;
export type Location = z.infer<typeof Location>;
