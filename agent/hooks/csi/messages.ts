// The part of CSI 1.x that attaches existing volumes. Only the numbers and types go over the wire, so messages of one
// shape share a definition, and an enum is its number.

export const MESSAGES = `
syntax = "proto3";
message Empty {}
message PluginInfo { string name = 1; }
message Capabilities {
  message Kind { int32 type = 1; }
  message Capability { Kind kind = 1; }
  repeated Capability capabilities = 1;
}
message Readiness {
  message Flag { bool value = 1; }
  Flag ready = 1;
}
message NodeInfo { string nodeId = 1; int64 maxVolumes = 2; }
message Use {
  message Mount { string fsType = 1; repeated string mountFlags = 2; }
  message Access { int32 mode = 1; }
  Mount mount = 2;
  Access access = 3;
}
message Attach {
  string volumeId = 1; string nodeId = 2; Use use = 3; bool readOnly = 4;
  map<string, string> secrets = 5; map<string, string> context = 6;
}
message Attached { map<string, string> publishContext = 1; }
message Detach { string volumeId = 1; string nodeId = 2; map<string, string> secrets = 3; }
message Stage {
  string volumeId = 1; map<string, string> publishContext = 2; string stagingPath = 3; Use use = 4;
  map<string, string> secrets = 5; map<string, string> context = 6;
}
message Publish {
  string volumeId = 1; map<string, string> publishContext = 2; string stagingPath = 3; string path = 4; Use use = 5;
  bool readOnly = 6; map<string, string> secrets = 7; map<string, string> context = 8;
}
message Unmount { string volumeId = 1; string path = 2; }
`;

export const METHODS = {
  GetPluginInfo: ['Identity', 'Empty', 'PluginInfo'],
  GetPluginCapabilities: ['Identity', 'Empty', 'Capabilities'],
  Probe: ['Identity', 'Empty', 'Readiness'],
  ControllerGetCapabilities: ['Controller', 'Empty', 'Capabilities'],
  ControllerPublishVolume: ['Controller', 'Attach', 'Attached'],
  ControllerUnpublishVolume: ['Controller', 'Detach', 'Empty'],
  NodeGetCapabilities: ['Node', 'Empty', 'Capabilities'],
  NodeGetInfo: ['Node', 'Empty', 'NodeInfo'],
  NodeStageVolume: ['Node', 'Stage', 'Empty'],
  NodeUnstageVolume: ['Node', 'Unmount', 'Empty'],
  NodePublishVolume: ['Node', 'Publish', 'Empty'],
  NodeUnpublishVolume: ['Node', 'Unmount', 'Empty'],
} as const;

export type Method = keyof typeof METHODS;

/** The fields of all answers. One that has its zero value is left out. */
export interface Answer {
  name?: string;
  capabilities?: { kind?: { type?: number } }[];
  ready?: { value?: boolean };
  nodeId?: string;
  maxVolumes?: number;
  publishContext?: Record<string, string>;
}

export const PLUGIN_CAN = { control: 1 };
export const CONTROLLER_CAN = { attach: 2, attachReadOnly: 8, countWriters: 13 };
export const NODE_CAN = { stage: 1, countWriters: 5 };

export const MODE_NUMBERS = {
  'single-node-writer': 1,
  'single-node-reader-only': 2,
  'multi-node-reader-only': 3,
  'multi-node-single-writer': 4,
  'multi-node-multi-writer': 5,
  'single-node-single-writer': 6,
  'single-node-multi-writer': 7,
};
