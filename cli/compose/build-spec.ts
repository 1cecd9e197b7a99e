export interface BuildSecret {
  id: string;
  file?: string | undefined;
  /** The variable that it comes from. `value` is left out if that is not set. */
  variable?: string | undefined;
  value?: string | undefined;
}

/** A key of `build` as a flag of `docker build`. Which flags there are depends on the builder. */
export interface BuildOption {
  key: string;
  flag: string;
  value?: string;
}

/** How to build one service's image. */
export interface BuildSpec {
  /** Where the file says `build`, for messages. */
  place: string;
  /** A folder, or a URL. */
  context: string;
  dockerfile?: string | undefined;
  dockerfileInline?: string | undefined;
  args: Record<string, string>;
  secrets: BuildSecret[];
  platforms: string[];
  options: BuildOption[];
  /** Services whose images are additional contexts, by the context's name. */
  serviceContexts: Record<string, string>;
  /** The file gives an `image` too, so a registry may have it. Compose's default name is never pulled. */
  isNamed: boolean;
  /** Its `pull_policy` is `build` or `always`, so each deploy runs what the build gives. */
  isForced: boolean;
}
