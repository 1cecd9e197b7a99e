export const DOCKER_HUB = 'docker.io';

export interface Reference {
  /** `HOST[:PORT]` */
  registry: string;
  repository: string;
  /** The digest if there is one, and otherwise the tag. */
  version: string;
}

const HOST = /^(?:[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::\d{1,5})?$/i;
const COMPONENT = /^[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
const MAX_NAME_LENGTH = 255;
export const DIGEST = /^(?:sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})$/;

/**
 * Parses an image's name as Docker does: the first component is a host only if it can't be a Docker Hub user's name.
 */
export function parseReference(text: string): Reference {
  const [, name = '', tag = 'latest', digest] = /^([^@]+?)(?::([^:/@]*))?(?:@(.*))?$/s.exec(text) ?? [];
  const [first = '', ...rest] = name.split('/');
  const hasHost = rest.length > 0 && (first === 'localhost' || /[.:A-Z]/.test(first));
  const registry = hasHost && first !== `index.${DOCKER_HUB}` ? first : DOCKER_HUB;
  const path = hasHost ? rest : [first, ...rest];
  const isValid =
    name.length <= MAX_NAME_LENGTH &&
    HOST.test(registry) &&
    URL.canParse(`https://${registry}`) &&
    path.every((component) => COMPONENT.test(component)) &&
    TAG.test(tag) &&
    (digest === undefined || DIGEST.test(digest));
  if (!isValid) throw new Error('it is not a valid image name');
  if (registry === DOCKER_HUB && path.length === 1) path.unshift('library');
  return { registry, repository: path.join('/'), version: digest ?? tag };
}

/** As `parseReference`, but undefined for an invalid name, which the engine will refuse with its own message. */
export function referenceOf(text: string): Reference | undefined {
  try {
    return parseReference(text);
  } catch {
    return undefined;
  }
}

/** Adds `:latest` to a name with no tag, because the Engine API would otherwise pull or export every tag. */
export function withTag(image: string): string {
  return /[:@][^/]*$/.test(image) ? image : `${image}:latest`;
}

/** One spelling for `app`, `app:latest` and `docker.io/library/app`. */
export function fullName(image: string): string {
  const reference = referenceOf(image);
  return reference ? `${reference.registry}/${reference.repository}:${reference.version}` : image;
}

export function isSameRepository(one: string, other: string): boolean {
  const [a, b] = [referenceOf(one), referenceOf(other)];
  return a !== undefined && a.registry === b?.registry && a.repository === b.repository;
}
