import { expect, test } from 'vitest';
import { forwardingFindings } from '../../../../agent/hooks/cni/forwarding.ts';

const DROP = '-P FORWARD DROP';
const [OUT, IN] = ['no way out', "can't reach ports"];

test.each([
  ['bridge portmap', DROP, [OUT, IN]],
  ['ptp', DROP, [OUT]],
  ['bridge portmap firewall', DROP, [IN]],
  ['bridge portmap firewall', `${DROP}\n-A FORWARD -o cni0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT`, [IN]],
  ['bridge portmap firewall', `${DROP}\n-A DOCKER-USER -o cni0 -m conntrack --ctstate DNAT -j ACCEPT`, []],
  ['bridge portmap', `${DROP}\n-A FORWARD -i cni0 -j ACCEPT\n-A FORWARD -o cni0 -j ACCEPT`, []],
  ['bridge portmap', '-P FORWARD ACCEPT', []],
  ['macvlan', DROP, []],
])('the chain "%s" under %j has the problems %j', (types, listing, problems) => {
  const network = { name: 'lan', plugins: types.split(' ').map((type) => ({ type })) };
  expect(forwardingFindings(network, listing).map(({ problem }) => problem)).toEqual(
    problems.map((words) => expect.stringContaining(words)),
  );
});
