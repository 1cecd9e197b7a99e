import { cpu } from 'systeminformation/cpu';
import { knownFacts, type Probe } from './probe.ts';

/** An ARM kernel gives part numbers only. The library knows their names. */
export async function askCpuModel(): Promise<string> {
  const found = await cpu();
  if (!found) throw new Error('the CPU could not be described');
  return `${found.manufacturer} ${found.brand}`.trim();
}

/** It asks until it has an answer and then never again, because asking runs several programs. */
export function cpuModelProbe(ask: () => Promise<string>): Probe {
  let model: string | undefined;
  return {
    covers: ['attributes.cpu.model'],
    async find() {
      model ||= await ask();
      return { attributes: knownFacts({ 'cpu.model': model }) };
    },
  };
}
