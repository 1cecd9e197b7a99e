import { createHash } from 'node:crypto';
import { z } from 'zod';
import { DIGEST } from '../../shared/image-reference.ts';
import { type Answer, get, type Transport } from './http.ts';

const MANIFEST_TYPES = [
  'application/vnd.oci.image.index.v1+json',
  'application/vnd.docker.distribution.manifest.list.v2+json',
  'application/vnd.oci.image.manifest.v1+json',
  'application/vnd.docker.distribution.manifest.v2+json',
];

const Token = z
  .string()
  .regex(/^[\x21-\x7e]*$/)
  .optional();
const Grant = z.object({ token: Token, access_token: Token });

export function digestOf(body: Buffer, algorithm = 'sha256'): string {
  return `${algorithm}:${createHash(algorithm).update(body).digest('hex')}`;
}

/** The message repeats nothing of the body, which is a stranger's text. */
export function readJson<T>(schema: z.ZodType<T>, body: Buffer, what: string): T {
  try {
    return schema.parse(JSON.parse(body.toString()));
  } catch {
    throw new Error(`the registry's ${what} can't be read`);
  }
}

function checkStatus({ status, url }: Answer): void {
  if (status === 200) return;
  if (status === 404) throw new Error(`${url.host} has no such image`);
  if (status === 401 || status === 403)
    throw new Error(`${url.host} needs a login for this image, or has no such image`);
  throw new Error(status === 429 ? `${url.host} is limiting requests` : `${url.host} answered with status ${status}`);
}

/** One repository at one address, with the token that it has handed out. */
export class Repository {
  readonly #base: URL;
  readonly #name: string;
  readonly #transport: Transport;
  #authorization: { authorization?: string } = {};

  constructor(base: URL, name: string, transport: Transport) {
    this.#base = base;
    this.#name = name;
    this.#transport = transport;
  }

  /** `version` is a tag or a digest. What is asked for by digest is held to it. */
  async read(kind: 'manifests' | 'blobs', version: string): Promise<Buffer> {
    const url = new URL(`${this.#base.href.replace(/\/$/, '')}/v2/${this.#name}/${kind}/${version}`);
    const accept = kind === 'manifests' ? MANIFEST_TYPES.join(', ') : '*/*';
    const ask = (): Promise<Answer> => get(url, { accept, ...this.#authorization }, this.#transport);
    let answer = await ask();
    if (answer.status === 401 && (await this.#authorize(answer))) answer = await ask();
    checkStatus(answer);
    if (DIGEST.test(version) && digestOf(answer.body, version.split(':')[0]) !== version) {
      throw new Error(`what ${url.host} sent does not match its digest`);
    }
    return answer.body;
  }

  /** Answers a challenge as an anonymous user. False if it can't be answered so. */
  async #authorize(refusal: Answer): Promise<boolean> {
    const challenge = refusal.headers['www-authenticate'] ?? '';
    const parameter = (name: string): string | undefined => {
      const [, quoted, bare] = new RegExp(`[\\s,]${name}=(?:"([^"]*)"|([^\\s,]+))`, 'i').exec(challenge) ?? [];
      return quoted ?? bare;
    };
    const [realm = '', service] = [parameter('realm'), parameter('service')];
    if (!/^bearer\s/i.test(challenge) || !URL.canParse(realm)) return false;
    const url = new URL(realm);
    if (service) url.searchParams.set('service', service);
    url.searchParams.set('scope', parameter('scope') ?? `repository:${this.#name}:pull`);
    const answer = await get(url, {}, this.#transport);
    checkStatus(answer);
    const grant = readJson(Grant, answer.body, 'token');
    const token = grant.token || grant.access_token;
    if (token) this.#authorization = { authorization: `Bearer ${token}` };
    return Boolean(token);
  }
}
