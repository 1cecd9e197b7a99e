// Stacks that use what only one machine has: its images, and its project's folder.
import { realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { berth, scratch } from '../../../../cli/support.ts';
import { NO_VOLUMES } from '../../../running.ts';
import { savedImage, tarOf } from '../../../workers/images/archives.ts';
import { changesOf, cluster, deploy, ok, project, roundTrip } from './support.ts';

/** Puts a `docker` on the PATH that has one image under these tags, and builds nothing else. */
async function engineWith(layer, tags) {
  const [dir, { id, files }] = [scratch(), savedImage(layer)];
  const image = { Id: id, Os: 'linux', Architecture: 'amd64', Size: 1, RepoTags: tags };
  writeFileSync(join(dir, 'image.tar'), await tarOf(files));
  const script = `#!/bin/sh
    case "$1 $2" in
      "build --help") echo --tag --load ;;
      pull*) false ;;
      save*) cat ${dir}/image.tar ;;
      image*) echo '${tags.length > 0 ? JSON.stringify(image) : ''}' ;;
    esac`;
  writeFileSync(join(dir, 'docker'), script, { mode: 0o755 });
  // The CLI only looks whether the socket's path exists.
  vi.stubEnv('DOCKER_HOST', `unix://${dir}/docker`);
  vi.stubEnv('PATH', `${dir}:/usr/bin:/bin`);
}

test('built and local images stay, on a machine that has the same, others or none', async () => {
  await cluster();
  const tags = ['demo-built:latest', 'lab.test/named:1', 'lab.test/local:1'];
  await engineWith('first', tags);
  const compose = `name: demo
services:
  built: { build: . }
  named: { build: ., image: "lab.test/named:1", x-berth: { auto_update: digest } }
  local: { image: "lab.test/local:1", pull_policy: never }`;
  await deploy(project({ 'compose.yaml': compose, Dockerfile: 'FROM scratch' }));
  expect(parse(await roundTrip()).services.built).toMatchObject({ image: 'demo-built', pull_policy: 'never' });
  await engineWith('second', tags);
  await roundTrip();
  await engineWith('none', []);
  await roundTrip();
});

const stackOf = (services) => JSON.stringify({ name: 'demo', services });
const binding = (...volumes) => ({ image: 'app', volumes });

/** Deploys from the node n1, and then makes this machine a laptop. Returns the project's folder on n1. */
async function deployedOnNode(services) {
  const manager = await cluster();
  const results = { ...NO_VOLUMES, 'sees-folder': true };
  await manager.connect(await manager.join('n1'), { results });
  const file = project({ 'compose.yaml': stackOf(services), conf: 'a' }, join(realpathSync(scratch()), 'app'));
  await deploy(file);
  results['sees-folder'] = false;
  return dirname(file);
}

test("binds of the project's folder stay on its node", async () => {
  const folder = await deployedOnNode({ db: binding('./data:/data', './conf:/conf:ro') });
  const yaml = await roundTrip();
  expect(parse(yaml).services.db).toMatchObject({
    volumes: [`${folder}/conf:/conf:ro`, `${folder}/data:/data`],
    'x-berth': { project_node: 'n1' },
  });
  const refusal = async (text) => (await berth('deploy', '-f', project(text), '--detach')).stderr;
  expect(await refusal(yaml.replace('project_node: n1', 'project_node: n2'))).toContain('there is no such node');
  expect(await refusal(yaml.replace(`${folder}/data`, './data'))).toContain('write the absolute path there');
});

test("a node's path stays one in a file that is kept in a folder above it", async () => {
  await cluster();
  const home = realpathSync(scratch());
  await deploy(project(stackOf({ web: binding(`${home}/media:/media`) })));
  expect(await roundTrip(home)).toContain(`${home}/media:/media`);
});

test.each([['./data'], ['.'], ['../data']])('a laptop redeploys a stack that binds %s on a node', async (source) => {
  const services = { db: binding(`${source}:/data`) };
  const folder = await deployedOnNode(services);
  const again = await deploy(project(stackOf(services)));
  expect(changesOf(again)).toEqual([]);
  expect(again.warnings.join()).toContain(`db uses ${join(folder, source)} on n1, and not this machine's files`);
});

test("a laptop's changes to such a stack use the node's folder, and only a new reader gets a copy", async () => {
  const folder = await deployedOnNode({ db: binding('./data:/data') });
  const services = {
    db: { ...binding('./data:/data', './logs:/logs'), image: 'app:2' },
    writer: binding('./more:/more'),
    reader: binding('./conf:/conf:ro'),
  };
  await deploy(project({ 'compose.yaml': stackOf(services), conf: 'b' }));
  expect(parse(await ok('export', 'demo')).services).toMatchObject({
    db: {
      image: 'app:2',
      volumes: [`${folder}/data:/data`, `${folder}/logs:/logs`],
      'x-berth': { project_node: 'n1' },
    },
    writer: { volumes: [`${folder}/more:/more`], 'x-berth': { project_node: 'n1' } },
    reader: { volumes: [{ source: './conf', 'x-berth': { version: expect.any(String) } }] },
  });
});

test("a laptop is refused if nothing tells where the node's folder is", async () => {
  await deployedOnNode({ db: binding('./data:/data') });
  const { stderr } = await berth('deploy', '-f', project(stackOf({ db: binding('./other:/data') })), '--detach');
  expect(stderr).toContain('this machine is no node of the cluster');
});
