// A CSI plugin that holds its caller to the specification. Its storage is a folder that every host sees:
//   volumes/ID        a volume's files
//   attached/ID/NODE  where it is attached
//   faults/METHOD     the name of a gRPC code to answer with, or `hang` to do the work and not answer while the file is there
//   calls, breaches   a line for each call that was carried out, and for each that broke a rule
import { execFileSync, spawnSync } from 'node:child_process';
import {
  appendFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { dirname, isAbsolute, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import grpc from '@grpc/grpc-js';
import protobuf from 'protobufjs';

export const NAME = 'strict.berth.test';
export const PASSWORD = 'open-"sesame"';

// These definitions are separate from the agent's, so that a mistake in either shows.
const MAP = 'map<string,string>';
const MESSAGES = {
  Kind: 'int32 type=1',
  PluginCapability: 'Kind service=1',
  Capability: 'Kind rpc=1',
  Flag: 'bool value=1',
  Mount: 'string fs_type=1; repeated string mount_flags=2',
  Mode: 'int32 mode=1',
  Use: 'Mount mount=2; Mode access_mode=3',
  GetPluginInfoResponse: 'string name=1; string vendor_version=2',
  GetPluginCapabilitiesResponse: 'repeated PluginCapability capabilities=1',
  ProbeResponse: 'Flag ready=1',
  ControllerGetCapabilitiesResponse: 'repeated Capability capabilities=1',
  NodeGetCapabilitiesResponse: 'repeated Capability capabilities=1',
  NodeGetInfoResponse: 'string node_id=1; int64 max_volumes_per_node=2',
  ControllerPublishVolumeRequest: `string volume_id=1; string node_id=2; Use volume_capability=3; bool readonly=4; ${MAP} secrets=5; ${MAP} volume_context=6`,
  ControllerPublishVolumeResponse: `${MAP} publish_context=1`,
  ControllerUnpublishVolumeRequest: `string volume_id=1; string node_id=2; ${MAP} secrets=3`,
  NodeStageVolumeRequest: `string volume_id=1; ${MAP} publish_context=2; string staging_target_path=3; Use volume_capability=4; ${MAP} secrets=5; ${MAP} volume_context=6`,
  NodeUnstageVolumeRequest: 'string volume_id=1; string staging_target_path=2',
  NodePublishVolumeRequest: `string volume_id=1; ${MAP} publish_context=2; string staging_target_path=3; string target_path=4; Use volume_capability=5; bool readonly=6; ${MAP} secrets=7; ${MAP} volume_context=8`,
  NodeUnpublishVolumeRequest: 'string volume_id=1; string target_path=2',
};
const definitions = Object.entries(MESSAGES).map(([name, fields]) => `message ${name} { ${fields}; }`);
const { root } = protobuf.parse(`syntax = "proto3"; message Empty {} ${definitions.join('\n')}`);
const typeOf = (name) => root.lookup(name) ?? root.lookup('Empty');

const KERNEL = {
  has: (path) => spawnSync('mountpoint', ['-q', path]).status === 0,
  bind: (source, path, flags) => execFileSync('mount', ['-o', ['bind', ...flags].join(), source, path]),
  unbind: (path) => execFileSync('umount', [path]),
};

function fail(code, details) {
  throw { code: grpc.status[code], details };
}

export async function servePlugin({ dir, node, socket, mounts = KERNEL, ...options }) {
  const {
    attaches = true,
    stages = true,
    countsWriters = false,
    serves = ['Identity', 'Controller', 'Node'],
  } = options;
  /** By path. */
  const [staged, published] = [new Map(), new Map()];
  const busy = new Set();
  const inPlace = (all, id) => [...all].filter(([path, { volumeId }]) => volumeId === id && mounts.has(path));
  const nodesOf = (id) => (existsSync(join(dir, 'attached', id)) ? readdirSync(join(dir, 'attached', id)) : []);
  const faultOf = (method) =>
    existsSync(join(dir, 'faults', method)) ? readFileSync(join(dir, 'faults', method), 'utf8') : '';
  const demand = (holds, rule) => {
    if (holds) return;
    appendFileSync(join(dir, 'breaches'), `${node}: ${rule}\n`);
    fail('FAILED_PRECONDITION', rule);
  };
  const checkVolume = ({ volumeId }) => {
    demand(volumeId, 'volume_id is required');
    if (!existsSync(join(dir, 'volumes', volumeId))) fail('NOT_FOUND', `there is no volume ${volumeId}`);
  };
  const checkSecrets = ({ secrets = {} }) => {
    if (secrets.password !== PASSWORD) fail('UNAUTHENTICATED', `wrong password "${secrets.password}"`);
  };
  const checkUse = (request) => {
    checkSecrets(request);
    checkVolume(request);
    const { mount, accessMode: { mode } = {} } = request.volumeCapability ?? {};
    demand(
      mount && mode >= 1 && mode <= (countsWriters ? 7 : 5),
      'an access type and a mode that was offered are required',
    );
    return mode;
  };
  const checkAttached = ({ volumeId, publishContext }) => {
    demand(!attaches || nodesOf(volumeId).includes(node), 'ControllerPublishVolume comes first');
    demand(
      isDeepStrictEqual(publishContext, attaches ? { device: `${node}/${volumeId}` } : undefined),
      'publish_context is passed on',
    );
  };
  const list = (...types) => ({ capabilities: types.filter(Boolean).map((type) => ({ rpc: { type } })) });

  const services = {
    Identity: {
      GetPluginInfo: () => ({ name: NAME, vendorVersion: '1' }),
      GetPluginCapabilities: () => ({ capabilities: attaches ? [{ service: { type: 1 } }] : [] }),
      Probe: () => (faultOf('ready') ? { ready: { value: false } } : {}),
    },
    Controller: {
      ControllerGetCapabilities: () => list(1, 2, countsWriters && 13),
      ControllerPublishVolume(request) {
        const [mode, { volumeId, nodeId }] = [checkUse(request), request];
        demand(attaches && nodeId === node, 'node_id is that of NodeGetInfo');
        demand(!request.readonly, 'readonly needs PUBLISH_READONLY');
        demand([3, 4, 5].includes(mode) || nodesOf(volumeId).every((other) => other === node), 'one node at a time');
        mkdirSync(join(dir, 'attached', volumeId), { recursive: true });
        writeFileSync(join(dir, 'attached', volumeId, node), '');
        return { publishContext: { device: `${node}/${volumeId}` } };
      },
      ControllerUnpublishVolume(request) {
        const { volumeId, nodeId } = request;
        checkSecrets(request);
        checkVolume(request);
        demand(nodeId === node, 'node_id is that of NodeGetInfo');
        demand(inPlace(staged, volumeId).length + inPlace(published, volumeId).length === 0, 'unmounting comes first');
        rmSync(join(dir, 'attached', volumeId, node), { force: true });
      },
    },
    Node: {
      NodeGetCapabilities: () => list(stages && 1, countsWriters && 5),
      NodeGetInfo: () => ({ nodeId: node, maxVolumesPerNode: 7 }),
      NodeStageVolume(request) {
        const { volumeId, stagingTargetPath: path = '' } = request;
        checkUse(request);
        checkAttached(request);
        demand(stages && isAbsolute(path) && existsSync(path), 'the caller makes staging_target_path');
        demand(
          inPlace(staged, volumeId).every(([other]) => other === path),
          'a volume has one staging_target_path',
        );
        if (!mounts.has(path)) mounts.bind(join(dir, 'volumes', volumeId), path, []);
        staged.set(path, request);
      },
      NodeUnstageVolume(request) {
        const { volumeId, stagingTargetPath: path } = request;
        checkVolume(request);
        demand(stages && path, 'staging_target_path is required');
        demand(inPlace(published, volumeId).length === 0, 'NodeUnpublishVolume comes first');
        if (mounts.has(path)) mounts.unbind(path);
      },
      NodePublishVolume(request) {
        const [mode, { volumeId, stagingTargetPath, targetPath: path = '', volumeCapability }] = [
          checkUse(request),
          request,
        ];
        checkAttached(request);
        demand(stages ? mounts.has(stagingTargetPath) : !stagingTargetPath, 'NodeStageVolume comes first');
        demand(
          isAbsolute(path) && path.length <= 128 && existsSync(dirname(path)),
          "the caller makes target_path's parent",
        );
        demand(request.readonly || ![2, 3].includes(mode), 'a reader-only volume is published read-only');
        for (const [other, before] of inPlace(published, volumeId)) {
          demand(isDeepStrictEqual(before.volumeCapability, volumeCapability), 'a volume has one capability');
          demand(
            other === path ? before.readonly === request.readonly : [3, 4, 5, 7].includes(mode),
            'the mode allows one target',
          );
        }
        mkdirSync(path, { recursive: true });
        const flags = [...(volumeCapability.mount.mountFlags ?? []), request.readonly ? 'ro' : 'rw'];
        if (!mounts.has(path)) mounts.bind(stagingTargetPath ?? join(dir, 'volumes', volumeId), path, flags);
        published.set(path, request);
      },
      NodeUnpublishVolume(request) {
        const { targetPath: path } = request;
        checkVolume(request);
        demand(path, 'target_path is required');
        if (mounts.has(path)) mounts.unbind(path);
        if (existsSync(path)) rmdirSync(path);
      },
    },
  };

  async function answer(method, handler, call) {
    const { request } = call;
    const { volumeId } = request;
    demand(Number.isFinite(Number(call.getDeadline())), 'a call has a deadline');
    if (faultOf(method) in grpc.status) fail(faultOf(method), 'planted');
    if (!volumeId) return handler(request);
    const rival = [...busy].find((other) => other.request.volumeId === volumeId);
    if (rival?.cancelled) fail('ABORTED', 'an operation is pending');
    demand(!rival, 'one call for a volume at a time');
    busy.add(call);
    try {
      const result = handler(request);
      appendFileSync(join(dir, 'calls'), `${JSON.stringify({ node, method, ...request })}\n`);
      do await sleep(5);
      while (faultOf(method) === 'hang');
      return result;
    } finally {
      busy.delete(call);
    }
  }

  const server = new grpc.Server();
  for (const service of serves) {
    for (const [method, handler] of Object.entries(services[service])) {
      const [asked, told] = [typeOf(`${method}Request`), typeOf(`${method}Response`)];
      server.register(
        `/csi.v1.${service}/${method}`,
        (call, done) => answer(method, handler, call).then((result) => done(null, result ?? {}), done),
        (value) => Buffer.from(told.encode(value).finish()),
        (bytes) => asked.toObject(asked.decode(bytes)),
        'unary',
      );
    }
  }
  rmSync(socket, { force: true });
  await new Promise((resolve, reject) =>
    server.bindAsync(`unix:${socket}`, grpc.ServerCredentials.createInsecure(), (error) =>
      error ? reject(error) : resolve(),
    ),
  );
  return server;
}

/** The tests' view of the folder. */
export function storage(dir, ...volumes) {
  for (const folder of ['faults', 'attached', ...volumes.map((id) => `volumes/${id}`)])
    mkdirSync(join(dir, folder), { recursive: true });
  const lines = (file) =>
    existsSync(join(dir, file)) ? readFileSync(join(dir, file), 'utf8').split('\n').slice(0, -1) : [];
  return {
    dir,
    lines,
    calls: (id) =>
      lines('calls')
        .map((line) => JSON.parse(line))
        .filter(({ volumeId }) => volumeId === id),
    attached: () => readdirSync(join(dir, 'attached'), { recursive: true }).filter((path) => path.includes('/')),
    plant: (method, fault) => writeFileSync(join(dir, 'faults', method), fault),
    recover: (method) => writeFileSync(join(dir, 'faults', method), ''),
  };
}

if (process.argv[1] === import.meta.filename) await servePlugin(JSON.parse(process.argv[2]));
