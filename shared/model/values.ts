import { z } from 'zod';

export const Text = z.record(z.string(), z.string());
export const PortNumber = z.int().min(1).max(65_535);
export const Bytes = z.int().nonnegative();
export const DurationMs = z.number().nonnegative();
export const Cpus = z.number().nonnegative().max(1_000_000);

export const StackName = z
  .string()
  .regex(/^[a-z0-9][a-z0-9_-]{0,62}$/, 'a stack name is up to 63 lower-case letters, digits, "-" and "_"');

export const ServiceName = z
  .string()
  .regex(/^[\w.-]{1,127}$/, 'a service name is up to 127 letters, digits, ".", "-" and "_"');

export const NodeName = z
  .string()
  .regex(/^[a-zA-Z0-9][\w.-]{0,62}$/, 'a node name is up to 63 letters, digits, ".", "-" and "_"');

export const Id = z.string().regex(/^[\w-]{1,64}$/);

export const NodeLabels = z.record(
  z.string().regex(/^[^\s=\p{Cc}]{1,200}$/u, 'a label key is up to 200 characters, with no space and no "="'),
  z.string().trim().max(1000),
);
