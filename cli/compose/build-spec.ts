export interface BuildSecret {
  id: string;
  file?: string | undefined;
  /** The environment variable that holds the secret. `value` is left out if the variable is not set. */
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
  /** The position of `build` in the Compose file, for messages. */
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
  /**
   * The service has an `image` too, so a registry may have it. An image with Compose's default name is never pulled.
   */
  isNamed: boolean;
  /** The service's `pull_policy` is `build` or `always`, so each deploy runs the result of the build. */
  isForced: boolean;
}
