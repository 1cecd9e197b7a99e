// The API's bodies for what is deployed, and for the images that have something newer.
import { z } from 'zod';
import { StandbyView } from './volumes.ts';

export const StackView = z.object({
  name: z.string(),
  /** The services' names in the Compose file. */
  services: z.array(z.string()),
  /** The machine and the Compose files that it was last deployed from, if those were recorded. */
  source: z.object({ host: z.string(), files: z.array(z.string()) }).nullable(),
});

/** A stack, or one of its services, as it is deployed or as it was in a revision. */
export const Deployed = z.object({
  stack: z.string(),
  source: StackView.shape.source,
  /** The revision, and when, by whom and by what it was made. */
  revision: z.int().nullable(),
  time: z.string().nullable(),
  actor: z.string().nullable(),
  cause: z.string().nullable(),
  services: z.array(
    z.object({
      name: z.string(),
      image: z.string(),
      imageDigest: z.string().nullable(),
      stopped: z.boolean(),
      nodes: z.array(z.string()),
      /** Null for an earlier revision too. */
      standby: StandbyView.nullable(),
    }),
  ),
  /** Environment values, commands, labels and options are replaced by a mark that a deploy refuses. */
  masked: z.boolean(),
  /** The Compose file, as an object and as YAML. */
  compose: z.record(z.string(), z.unknown()),
  yaml: z.string(),
});

export const OutdatedImage = z.object({
  service: z.string(),
  image: z.string(),
  /** The digest that the service runs, and the one that its tag stands for now. */
  digest: z.string().nullable(),
  latestDigest: z.string().nullable(),
  /** The tag stands for another image than the service runs. `berth update` moves to that. */
  tagMoved: z.boolean(),
  /** The newest tags of the same shape: with the same minor version, with the same major version, and with any. */
  newerTags: z.array(z.string()),
  autoUpdate: z.string().nullable(),
  /** Those of the moved tag and the newer tags that `auto_update` has tried, and won't try again. */
  triedTags: z.array(z.string()),
  /** Why the registry could not be asked, or the image compared. */
  error: z.string().nullable(),
  checkedAt: z.string(),
});

export type StackView = z.infer<typeof StackView>;
export type Deployed = z.infer<typeof Deployed>;
export type OutdatedImage = z.infer<typeof OutdatedImage>;
