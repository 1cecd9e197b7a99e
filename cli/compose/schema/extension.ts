// The `x-berth` keys of services, volumes, mounts, secrets and configs.
import { CSI_ACCESS_MODES } from '../../../shared/model/csi.ts';
import { count, duration, integer, size } from './quantities.ts';
import { flag, list, mapOf, oneOf, oneOrList, record, type Shape, shape, shortOr, text } from './shapes.ts';

/** An editor shows the description beside the key. */
function described(value: Shape, description: string): Shape {
  return shape({ ...value.schema, description }, value);
}

/**
 * A mapping that refuses unknown keys. No other tool reads `x-berth`, so a misspelt key would otherwise go unnoticed.
 */
function closed(fields: Record<string, [value: Shape, description: string]>): Shape {
  const shapes = Object.entries(fields).map(([key, field]): [string, Shape] => [key, described(...field)]);
  return record(Object.fromEntries(shapes), { closed: true });
}

const scope = oneOf('service', 'stack');

const distinctProperty = closed({
  key: [text, 'A target, such as node.labels.rack. A node that lacks it takes no task.'],
  limit: [count, 'How many tasks may share one value. Default: 1.'],
  scope: [scope, "Whose tasks are counted: the service's (default) or the whole stack's."],
});

const deviceRequest = closed({
  name: [text, 'TYPE, VENDOR/TYPE or VENDOR/TYPE/MODEL, such as nvidia/gpu.'],
  count: [count, 'How many instances each task gets. Default: 1.'],
  constraints: [list(text), 'What each instance must satisfy, such as "device.attr.memory >= 16GiB".'],
  memory: [size, "A share of each instance's memory, booked but not enforced. Without it the instance is exclusive."],
});

/** `true` stands for a mapping with no keys. */
function flagOr(settings: Shape): Shape {
  return shortOr((node, context) => (flag(node, context).data ? {} : false), settings, flag.schema);
}

const shellCommand = shortOr(({ text: line }) => line && ['sh', '-c', line], list(text));

const keep = closed({
  last: [count, 'How many of the newest snapshots are kept.'],
  hourly: [count, 'For how many hours the last snapshot of each is kept.'],
  daily: [count, 'For how many days the last snapshot of each is kept.'],
  weekly: [count, 'For how many weeks the last snapshot of each is kept.'],
  monthly: [count, 'For how many months the last snapshot of each is kept.'],
  yearly: [count, 'For how many years the last snapshot of each is kept.'],
});

const maxPause: [Shape, string] = [
  duration,
  'The longest that a copy may pause the service, from 1s to 1h. Default: 30s.',
];

const snapshot = closed({
  schedule: [text, 'A cron pattern such as "0 3 * * *", or a name such as @daily. Default: the cluster\'s.'],
  keep: [keep, 'Which snapshots are kept. Default: {daily: 7, weekly: 4, monthly: 6}.'],
  method: [
    oneOf('pause', 'stop', 'live'),
    'During the last pass of the copy, the service is paused (default), stopped, or left running.',
  ],
  before: [shellCommand, "A command that runs in the service's container first. Text runs under sh -c."],
  exclude: [oneOrList(text), 'Names, or paths from the top of a mount, that are left out, such as cache/ or *.tmp.'],
  max_pause: maxPause,
  max_folder_size: [size, 'A bound folder that holds more than this is left out. Default: 50g.'],
});

const standby = closed({
  every: [duration, 'How often the changes are sent. Default: 1m.'],
  failover: [
    oneOf('manual', 'auto'),
    'manual (default) waits for `berth failover`. auto accepts the loss of up to max_lag of writes when the node is lost.',
  ],
  max_lag: [duration, 'The oldest copy that an automatic failover goes to. Default: 15m.'],
  max_pause: maxPause,
});

export const serviceExtension = described(
  closed({
    platforms: [
      list(text),
      'The platforms that it runs on, such as linux/arm64. Default: "platform", or else what the image lists.',
    ],
    distinct_hosts: [scope, "service: no two of its tasks on a node. stack: no two tasks of the stack's services."],
    distinct_property: [list(distinctProperty), 'Limits the tasks for each value of a fact, such as one to a rack.'],
    near: [list(text), 'Only nodes that run all of these services of this file.'],
    away_from: [list(text), 'Only nodes that run none of these services of this file.'],
    strategy: [oneOf('spread', 'binpack'), 'spread (default) evens tasks out; binpack fills one node before the next.'],
    together: [
      flag,
      'Whether it runs on one node with the rest of its stack. Default: if it has no replica count, mode, placement or update_config.',
    ],
    priority: [integer, 'When a node shrinks, the lowest goes first. Default: 50.'],
    sticky: [flag, 'A task stays on the node that has its data, unless this is false.'],
    devices: [list(deviceRequest), 'GPUs and other devices. Each request gets other instances.'],
    schedule: [text, 'A cron pattern such as "0 3 * * *", or a name such as @daily. It makes the service a job.'],
    timezone: [text, 'The zone in which the schedule is read, such as Europe/Berlin. Default: UTC.'],
    overlap: [
      oneOf('skip', 'replace', 'allow'),
      'When a run is due and the last is still going: skip (default) the new one, replace the old one, or allow both.',
    ],
    auto_update: [
      oneOf('digest', 'patch', 'minor'),
      'The daily check updates its image: to what the tag stands for, or also to a newer patch or minor version.',
    ],
    snapshot: [flagOr(snapshot), 'How and when its data is saved, after `berth snapshot setup`. false leaves it out.'],
    standby: [flagOr(standby), 'Keeps a copy of its data on another node, which can take over.'],
    project_node: [text, "Written by `berth export`: the node that has the project's folder, which the service binds."],
    on_disconnect: [
      oneOf('replace', 'wait', 'stop'),
      'When its node is lost: replace starts another; wait never starts a second copy; stop has the agent stop it first.',
    ],
  }),
  "What Compose can't say about a service: placement, devices, schedules and copies of its data.",
);

const csi = closed({
  plugin: [text, "The CSI plugin's name, such as nfs.csi.k8s.io."],
  volume_id: [text, "The plugin's id for the volume. Default: its name in Docker, such as STACK_data."],
  access_mode: [oneOf(...CSI_ACCESS_MODES), 'Who may use it at the same time. Default: single-node-writer.'],
  fs_type: [text, 'The file system, such as ext4.'],
  mount_flags: [list(text), 'Options for the mount, such as noatime.'],
  context: [mapOf(text), 'What the plugin gave as volume_context when the volume was made.'],
});

export const volumeExtension = described(
  closed({
    host_volume: [text, 'A host volume that agents offer under this name. Its tasks go only to those nodes.'],
    csi: [csi, 'A volume that a CSI plugin mounts.'],
    sticky: [flag, 'If false, its tasks may move to another node and start empty.'],
  }),
  "What Compose can't say about a volume: who offers it, and whether tasks stay with it.",
);

export const mountExtension = described(
  closed({
    sticky: [
      flag,
      "It goes before the volume's and the service's. If false, a folder is the same on every node, and a volume may start empty.",
    ],
    version: [text, 'Written by `berth export`: the copy of this bind that the cluster holds.'],
    multi_writer: [flag, 'If true, several containers of one program may write to it at once.'],
  }),
  "What Compose can't say about one mount: whether the task stays with it, and who else may write to it.",
);

export const fileExtension = described(
  closed({ version: [text, 'Written by `berth export`: the content that the cluster holds, in place of a file.'] }),
  "What Compose can't say about a secret or a config.",
);
