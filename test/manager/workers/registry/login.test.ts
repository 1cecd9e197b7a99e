import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { mayHaveLogin } from '../../../../manager/workers/registry/trust.ts';
import { lookUp, serve } from './servers.ts';

const INDEX = JSON.stringify({ manifests: [{ platform: { os: 'linux', architecture: 'amd64' } }] });
const ANN = { username: 'ann', password: 'first-password' };
const BASIC = `Basic ${btoa('ann:first-password')}`;
const inspect = (image, login, more = {}) => lookUp(image, { login, ...more });

/** A registry with a token service of its own, which notes every credential that it is shown. */
async function tokenRegistry({ isPublic = false } = {}) {
  const shown = [];
  const host = await serve(async (request, response) => {
    const { authorization } = request.headers;
    if (request.url.startsWith('/token')) {
      const given = authorization ?? new URLSearchParams(await text(request)).get('refresh_token');
      if (given) shown.push(given);
      const isGranted = given ? [BASIC, 'refresh'].includes(given) : isPublic;
      return response.writeHead(isGranted ? 200 : 401).end('{"access_token":"t"}');
    }
    if (authorization === 'Bearer t') return response.end(INDEX);
    response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${host}/token",service="lab"` }).end();
  });
  return { host, shown };
}

test('a password or an identity token is traded for a token', async () => {
  const { host, shown } = await tokenRegistry();
  for (const login of [ANN, { identityToken: 'refresh' }])
    expect((await inspect(`${host}/app`, login)).platforms).toEqual(['linux/amd64']);
  expect(shown).toEqual([BASIC, 'refresh']);
  await expect(inspect(`${host}/app`, { ...ANN, password: 'stale' })).rejects.toThrow(`${host} refused the login`);
});

test('a login that has expired does not hide a public image', async () => {
  const { host } = await tokenRegistry({ isPublic: true });
  expect((await inspect(`${host}/app`, { ...ANN, password: 'stale' })).platforms).toEqual(['linux/amd64']);
});

test('neither a mirror nor a host that the registry redirects to is shown the login', async () => {
  const other = await tokenRegistry();
  const host = await serve((request, response) =>
    response.writeHead(307, { location: `http://${other.host}${request.url}` }).end(),
  );
  await expect(inspect(`${host}/app`, ANN)).rejects.toThrow('needs a login');
  await expect(inspect('app', ANN, { mirrors: [`http://${other.host}`], hub: host })).rejects.toThrow('needs a login');
  expect(other.shown).toEqual([]);
});

test('a host that the registry redirects to gets its own token, also behind a registry that wants a login', async () => {
  const other = await tokenRegistry({ isPublic: true });
  const shownInFront = [];
  const host = await serve(({ url, headers }, response) => {
    shownInFront.push(headers.authorization);
    if (headers.authorization !== BASIC) response.writeHead(401, { 'www-authenticate': 'Basic realm="a"' }).end();
    else response.writeHead(307, { location: `http://${other.host}${url}` }).end();
  });
  expect((await inspect(`${host}/app`, ANN)).platforms).toEqual(['linux/amd64']);
  expect([other.shown, [...new Set(shownInFront)]]).toEqual([[], [undefined, BASIC]]);
});

test.each([
  ['https://auth.hub.test', 'https://registry-1.hub.test', true],
  ['https://forge.test/jwt', 'https://registry.forge.test', true],
  ['https://auth.forge.test', 'https://forge.test', true],
  ['http://nas:3000', 'http://nas:5000', true],
  ['http://forge.test', 'https://forge.test', false],
  ['http://auth.forge.test', 'http://registry.forge.test', false],
  ['https://other.test', 'https://forge.test', false],
  ['https://notforge.test', 'https://registry.forge.test', false],
  ['https://11.77.0.1', 'https://10.77.0.1', false],
])('the token service %s of %s may have the login: %s', (realm, registry, may) => {
  expect(mayHaveLogin(new URL(realm), new URL(registry))).toBe(may);
});
