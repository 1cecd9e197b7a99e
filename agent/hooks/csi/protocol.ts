// The part of the CSI 1.x specification that attaches and mounts existing volumes. Names and numbers are the
// specification's, and fields that Berth doesn't use are left out.

export const CSI_PROTO = `
syntax = "proto3";
package csi.v1;

service Identity {
  rpc GetPluginInfo(Empty) returns (GetPluginInfoResponse);
  rpc GetPluginCapabilities(Empty) returns (GetPluginCapabilitiesResponse);
  rpc Probe(Empty) returns (ProbeResponse);
}
service Controller {
  rpc ControllerGetCapabilities(Empty) returns (ControllerGetCapabilitiesResponse);
  rpc ControllerPublishVolume(ControllerPublishVolumeRequest) returns (ControllerPublishVolumeResponse);
  rpc ControllerUnpublishVolume(ControllerUnpublishVolumeRequest) returns (Empty);
}
service Node {
  rpc NodeGetCapabilities(Empty) returns (NodeGetCapabilitiesResponse);
  rpc NodeGetInfo(Empty) returns (NodeGetInfoResponse);
  rpc NodeStageVolume(NodeStageVolumeRequest) returns (Empty);
  rpc NodeUnstageVolume(NodeUnstageVolumeRequest) returns (Empty);
  rpc NodePublishVolume(NodePublishVolumeRequest) returns (Empty);
  rpc NodeUnpublishVolume(NodeUnpublishVolumeRequest) returns (Empty);
}

message Empty {}
message BoolValue { bool value = 1; }
message GetPluginInfoResponse { string name = 1; }
message ProbeResponse { BoolValue ready = 1; }
message NodeGetInfoResponse { string node_id = 1; int64 max_volumes_per_node = 2; }

message GetPluginCapabilitiesResponse {
  enum Type { UNKNOWN = 0; CONTROLLER_SERVICE = 1; }
  message Service { Type type = 1; }
  message Capability { Service service = 1; }
  repeated Capability capabilities = 1;
}
message ControllerGetCapabilitiesResponse {
  enum Type { UNKNOWN = 0; PUBLISH_UNPUBLISH_VOLUME = 2; PUBLISH_READONLY = 8; SINGLE_NODE_MULTI_WRITER = 13; }
  message RPC { Type type = 1; }
  message Capability { RPC rpc = 1; }
  repeated Capability capabilities = 1;
}
message NodeGetCapabilitiesResponse {
  enum Type { UNKNOWN = 0; STAGE_UNSTAGE_VOLUME = 1; SINGLE_NODE_MULTI_WRITER = 5; }
  message RPC { Type type = 1; }
  message Capability { RPC rpc = 1; }
  repeated Capability capabilities = 1;
}

message VolumeCapability {
  enum Mode {
    UNKNOWN = 0; SINGLE_NODE_WRITER = 1; SINGLE_NODE_READER_ONLY = 2; MULTI_NODE_READER_ONLY = 3;
    MULTI_NODE_SINGLE_WRITER = 4; MULTI_NODE_MULTI_WRITER = 5; SINGLE_NODE_SINGLE_WRITER = 6;
    SINGLE_NODE_MULTI_WRITER = 7;
  }
  message MountVolume { string fs_type = 1; repeated string mount_flags = 2; }
  message AccessMode { Mode mode = 1; }
  MountVolume mount = 2;
  AccessMode access_mode = 3;
}
message ControllerPublishVolumeRequest {
  string volume_id = 1; string node_id = 2; VolumeCapability volume_capability = 3; bool readonly = 4;
  map<string, string> secrets = 5; map<string, string> volume_context = 6;
}
message ControllerPublishVolumeResponse { map<string, string> publish_context = 1; }
message ControllerUnpublishVolumeRequest { string volume_id = 1; string node_id = 2; map<string, string> secrets = 3; }
message NodeStageVolumeRequest {
  string volume_id = 1; map<string, string> publish_context = 2; string staging_target_path = 3;
  VolumeCapability volume_capability = 4; map<string, string> secrets = 5; map<string, string> volume_context = 6;
}
message NodeUnstageVolumeRequest { string volume_id = 1; string staging_target_path = 2; }
message NodePublishVolumeRequest {
  string volume_id = 1; map<string, string> publish_context = 2; string staging_target_path = 3; string target_path = 4;
  VolumeCapability volume_capability = 5; bool readonly = 6; map<string, string> secrets = 7;
  map<string, string> volume_context = 8;
}
message NodeUnpublishVolumeRequest { string volume_id = 1; string target_path = 2; }
`;

export type CapabilityMethod = `${'GetPlugin' | 'ControllerGet' | 'NodeGet'}Capabilities`;
export type Method =
  | CapabilityMethod
  | 'GetPluginInfo'
  | 'Probe'
  | 'NodeGetInfo'
  | `${'ControllerPublish' | 'ControllerUnpublish' | 'NodeStage' | 'NodeUnstage' | 'NodePublish' | 'NodeUnpublish'}Volume`;

/** A request, with its field names in camel case and its enum values by name. */
export interface Request {
  volumeId?: string;
  [field: string]: unknown;
}

/** An enum value that CSI_PROTO doesn't list arrives as a number. */
type Capability = { type?: string | number };

/** The fields of all responses. A field that has its zero value is undefined. */
export interface Response {
  name?: string;
  capabilities?: { service?: Capability; rpc?: Capability }[];
  ready?: { value?: boolean };
  nodeId?: string;
  maxVolumesPerNode?: number;
  publishContext?: Record<string, string>;
}
