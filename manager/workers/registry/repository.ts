import { z } from 'zod';
import type { RegistryLogin } from '../../../shared/model/image.ts';
import { DIGEST } from '../../../shared/model/image-reference.ts';
import { digestOf } from '../../../shared/util/digest.ts';
import { type Answer, ask, askOnce, type Transport } from './http.ts';
import { mayHaveLogin } from './trust.ts';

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
const TagList = z.object({ tags: z.array(z.string()).nullish() });
const TAGS_PER_PAGE = 1000;
const MAX_TAG_PAGES = 100;
const Grant = z.object({ token: Token, access_token: Token });

/** Parses and validates a registry's answer. The error quotes nothing of the body, which is untrusted text. */
export function readJson<T>(schema: z.ZodType<T>, body: Buffer, what: string): T {
  try {
    return schema.parse(JSON.parse(body.toString()));
  } catch {
    throw new Error(`the registry's ${what} can't be read`);
  }
}

export class NoSuchImage extends Error {}

/** What a 401 or 403 means, by what was done with the login. */
const REFUSALS = {
  unused: 'needs a login for this image, or has no such image',
  sent: 'refused the login, or has no such image',
  withheld: 'wants its login sent to another domain or without TLS, which the manager does not do',
};

/** Statuses after which a GET would fare no better than the HEAD did. */
const FINAL_STATUSES = [401, 403, 429];
/** How many hosts may ask for authentication in one request: the registry, and those that it redirects to. */
const MAX_CHALLENGES = 3;

const FORM = { 'content-type': 'application/x-www-form-urlencoded' };

function basic({ username = '', password = '' }: RegistryLogin): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
}

/**
 * A client for one repository in one registry. It answers authentication challenges, and keeps the tokens that it gets.
 */
export class Repository {
  readonly #base: URL;
  readonly #name: string;
  readonly #transport: Transport;
  readonly #login: RegistryLogin | undefined;
  #loginFate: keyof typeof REFUSALS = 'unused';
  /** The value of the Authorization header, by origin. */
  readonly #authorizations = new Map<string, string>();

  constructor(base: URL, name: string, transport: Transport, login?: RegistryLogin) {
    this.#login = login;
    this.#base = base;
    this.#name = name;
    this.#transport = transport;
  }

  /**
   * Gets a manifest's digest with a HEAD request, which Docker Hub doesn't count as a pull. Undefined if only a GET can
   * tell.
   */
  async resolve(version: string): Promise<string | undefined> {
    const answer = await this.#request('HEAD', 'manifests', version);
    if (FINAL_STATUSES.includes(answer.status)) this.#checkStatus(answer, 'manifests');
    const digest = DIGEST.test(version) ? version : String(answer.headers['docker-content-digest']);
    return answer.status === 200 && DIGEST.test(digest) ? digest : undefined;
  }

  /** `version` is a tag or a digest. Content that is asked for by digest is verified against it. */
  async read(kind: 'manifests' | 'blobs', version: string): Promise<Buffer> {
    const answer = await this.#request('GET', kind, version);
    this.#checkStatus(answer, kind);
    if (DIGEST.test(version) && digestOf(answer.body, version.split(':')[0]) !== version) {
      throw new Error(`what ${this.#base.host} sent does not match its digest`);
    }
    return answer.body;
  }

  /** The repository's tags. Docker Hub doesn't count this as a pull either. */
  async tags(): Promise<string[]> {
    const all: string[] = [];
    let query: string | undefined = `?n=${TAGS_PER_PAGE}`;
    for (let page = 0; query && page < MAX_TAG_PAGES; page++) {
      const answer = await this.#request('GET', 'tags', `list${query}`);
      this.#checkStatus(answer, 'tags');
      for (const tag of readJson(TagList, answer.body, 'list of tags').tags ?? []) all.push(tag);
      query = /<[^>?]*(\?[^>]*)>;\s*rel="?next/.exec(String(answer.headers.link))?.[1];
    }
    return all;
  }

  /** Makes a request, and answers each host's authentication challenge once. */
  async #request(method: 'GET' | 'HEAD', kind: 'manifests' | 'blobs' | 'tags', version: string): Promise<Answer> {
    const url = new URL(`${this.#base.href.replace(/\/$/, '')}/v2/${this.#name}/${kind}/${version}`);
    const headers = { accept: kind === 'manifests' ? MANIFEST_TYPES.join(', ') : '*/*' };
    const answered = new Set<string>();
    for (;;) {
      const answer = await ask(url, { method, headers }, this.#transport, this.#authorizations);
      const { origin } = answer.url;
      const isNewChallenge = answer.status === 401 && !answered.has(origin) && answered.size < MAX_CHALLENGES;
      if (!isNewChallenge || !(await this.#authorize(answer))) return answer;
      answered.add(origin);
    }
  }

  /** Answers a Basic or Bearer challenge, using the login where that is safe. Returns false if it can't be answered. */
  async #authorize(refusal: Answer): Promise<boolean> {
    const challenge = refusal.headers['www-authenticate'] ?? '';
    // A host that the registry redirected to must not choose where the login goes.
    const login = refusal.url.origin === this.#base.origin ? this.#login : undefined;
    if (/^basic\b/i.test(challenge) && login?.password) {
      this.#authorizations.set(refusal.url.origin, basic(login));
      this.#loginFate = 'sent';
      return true;
    }
    const parameter = (name: string): string | undefined => {
      const [, quoted, bare] = new RegExp(`[\\s,]${name}=(?:"([^"]*)"|([^\\s,]+))`, 'i').exec(challenge) ?? [];
      return quoted ?? bare;
    };
    const [realm = '', service] = [parameter('realm'), parameter('service')];
    if (!/^bearer\s/i.test(challenge) || !URL.canParse(realm)) return false;
    const wanted = { ...(service && { service }), scope: parameter('scope') ?? `repository:${this.#name}:pull` };
    const answer = await this.#askForToken(new URL(realm), wanted, login);
    this.#checkStatus(answer, 'token');
    const grant = readJson(Grant, answer.body, 'token');
    const token = grant.token || grant.access_token;
    if (token) this.#authorizations.set(refusal.url.origin, `Bearer ${token}`);
    return Boolean(token);
  }

  /** Asks with the login, and then without, so that an expired login doesn't block a public image. */
  async #askForToken(realm: URL, wanted: Record<string, string>, login: RegistryLogin | undefined): Promise<Answer> {
    const url = new URL(realm);
    for (const [name, value] of Object.entries(wanted)) url.searchParams.set(name, value);
    if (login) this.#loginFate = mayHaveLogin(realm, this.#base) ? 'sent' : 'withheld';
    if (login && this.#loginFate === 'sent') {
      const { identityToken } = login;
      const form = { ...wanted, grant_type: 'refresh_token', client_id: 'berth', refresh_token: identityToken ?? '' };
      const answer = identityToken
        ? await askOnce(realm, { method: 'POST', headers: FORM, body: `${new URLSearchParams(form)}` }, this.#transport)
        : await ask(url, { method: 'GET' }, this.#transport, new Map([[url.origin, basic(login)]]));
      if (answer.status === 200) return answer;
    }
    return ask(url, { method: 'GET' }, this.#transport);
  }

  #checkStatus({ status, url }: Answer, what: 'manifests' | 'blobs' | 'tags' | 'token'): void {
    if (status === 200) return;
    if (status === 404 && what === 'manifests') throw new NoSuchImage(`${url.host} has no such image`);
    if (status === 401 || status === 403) throw new Error(`${url.host} ${REFUSALS[this.#loginFate]}`);
    throw new Error(status === 429 ? `${url.host} is limiting requests` : `${url.host} answered with status ${status}`);
  }
}
