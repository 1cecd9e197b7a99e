import { expect, test } from 'vitest';
import { ApiError, explainContainerError, explainNetworkError } from '../../../agent/docker/errors.ts';

test.each([
  'iptables failed: iptables --wait -t nat -A DOCKER -p tcp --dport 80: iptables: No chain/target/match by that name.',
  "iptables failed: iptables --wait -I FORWARD -o br-1 -j DOCKER: iptables v1.8.9 (nf_tables): Chain 'DOCKER' does not exist",
])('a container or a network that fails with "%s" says to restart Docker', (message) => {
  const error = explainContainerError(new ApiError(500, message), { container: {} }, 'start');
  for (const words of [error.message, explainNetworkError(message, 'bridge')])
    expect(words).toContain('restart Docker');
});
