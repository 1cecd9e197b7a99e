import { expect, test } from 'vitest';
import { ApiError, explainContainerError, explainNetworkError } from '../../../agent/docker/errors.ts';
import { redact } from '../../../agent/docker/redact.ts';
import { task } from '../support/builders.ts';

test.each([
  'iptables failed: iptables --wait -t nat -A DOCKER -p tcp --dport 80: iptables: No chain/target/match by that name.',
  "iptables failed: iptables --wait -I FORWARD -o br-1 -j DOCKER: iptables v1.8.9 (nf_tables): Chain 'DOCKER' does not exist",
])('a container or a network that fails with "%s" says to restart Docker', (message) => {
  const error = explainContainerError(new ApiError(500, message), { container: {} }, 'start');
  for (const words of [error.message, explainNetworkError(message, 'bridge')])
    expect(words).toContain('restart Docker');
});

test.each([
  ['nvidia-container-cli: device error: GPU-a: unknown device: unknown', "the node's NVIDIA driver has no GPU GPU-a"],
  ['initialization error: nvml error: driver not loaded: unknown', 'does not work (driver not loaded)'],
  ['invoking the NVIDIA Container Runtime Hook directly (e.g. specifying', 'give the service "runtime: nvidia"'],
  ['CDI device injection failed: unresolvable CDI devices a.test/b=0', 'no CDI spec on the node lists a.test/b=0'],
])('%j is put in plain words', (message, words) => {
  expect(explainContainerError(new ApiError(500, message), task('a'), 'start').message).toContain(words);
});

test('environment values are hidden, quoted or not, and short ones only behind their key', () => {
  const environment = { PASS: 'a"bcd', PIN: '12' };
  expect(redact('a"bcd "a\\"bcd"\n\x1b PIN=12 port 12', { environment })).toBe('*** "***" *** port 12');
});
