// It needs no engine, but root: only root can run a helper as another user.
import { chmodSync, chownSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { loginsFor, readDockerConfigs } from '../../../../cli/deploy/images/docker-config.ts';
import { tempDir } from '../../../manager/running.ts';

const ID = 54_321;

/** A user and a root who each have a Docker config, and the environment that sudo leaves. */
function machine() {
  const dir = tempDir();
  chmodSync(dir, 0o755);
  const write = (path, text, owner = 0) => {
    mkdirSync(dirname(join(dir, path)), { recursive: true, mode: 0o755 });
    writeFileSync(join(dir, path), text, { mode: 0o755 });
    chownSync(join(dir, path), owner, owner);
  };
  const config = (user, hosts, helped) =>
    JSON.stringify({
      auths: Object.fromEntries(hosts.map((host) => [host, { auth: btoa(`${user}:secret`) }])),
      credHelpers: { [helped]: user },
    });
  const helper = `#!/bin/sh\necho "{\\"Username\\": \\"$(id -u):$(id -g) $HOME $XDG_RUNTIME_DIR\\", \\"Secret\\": \\"s\\"}"`;
  write('bin/getent', `#!/bin/sh\n[ "$*" = "passwd ${ID}" ] && echo ann:x:${ID}:${ID}::${dir}/ann:/bin/sh`);
  write('bin/docker-credential-root', helper);
  write('ann/.local/bin/docker-credential-ann', helper, ID);
  write('ann/.docker/config.json', config('ann', ['both.test'], 'anns-helper.test'), ID);
  write('root/.docker/config.json', config('root', ['both.test', 'root.test'], 'roots-helper.test'));
  const sudo = { SUDO_USER: 'ann', SUDO_UID: `${ID}`, SUDO_GID: `${ID}` };
  async function users(more = {}) {
    const env = { HOME: `${dir}/root`, PATH: `${dir}/bin:/usr/bin:/bin`, ...sudo, ...more };
    const registries = ['both.test', 'root.test', 'anns-helper.test', 'roots-helper.test'];
    const logins = await loginsFor(registries, (await readDockerConfigs(env, expect.fail)).all, env, expect.fail);
    return registries.map((registry) => logins[registry]?.username);
  }
  return { dir, users, asAnn: `${ID}:${ID} ${dir}/ann /run/user/${ID}`, asRoot: `0:0 ${dir}/root ` };
}

test("under sudo the user's logins come before root's, and each one's helper runs as its owner", async () => {
  const { users, asAnn, asRoot } = machine();
  expect(await users()).toEqual(['ann', 'root', asAnn, asRoot]);
  expect(await users({ SUDO_UID: undefined })).toEqual(['root', 'root', undefined, asRoot]);
});

test('DOCKER_CONFIG, or a HOME that sudo has kept, names the only config', async () => {
  const { dir, users, asAnn, asRoot } = machine();
  expect(await users({ HOME: `${dir}/ann` })).toEqual(['ann', undefined, asAnn, undefined]);
  expect(await users({ DOCKER_CONFIG: `${dir}/ann/.docker` })).toEqual(['ann', undefined, asAnn, undefined]);
  expect(await users({ DOCKER_CONFIG: `${dir}/root/.docker` })).toEqual(['root', 'root', undefined, asRoot]);
});
