import { z } from 'zod';

export const Text = z.record(z.string(), z.string());
export const PortNumber = z.int().min(1).max(65_535);
export const Bytes = z.int().nonnegative();
export const DurationMs = z.number().nonnegative();
export const Cpus = z.number().nonnegative().max(1_000_000);
