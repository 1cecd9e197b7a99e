import { expect, test } from 'vitest';
import { ufwFindings } from '../../../../agent/doctor/firewall/ufw.ts';
import { samplesOf, tunnelNeed } from './samples.ts';

const SAMPLES = new Map(samplesOf('ufw').map((sample) => [sample.commands.join('; '), sample]));

function findingsAfter(commands, changes = {}) {
  return ufwFindings(SAMPLES.get(commands).status.join('\n'), [tunnelNeed('10.77.0.12', '10.77.0.11', changes)]);
}

test.each([...SAMPLES])('after "%s", the doctor agrees with the kernel', (commands, { reached, remedy }) => {
  const expected = reached.length === 2 ? { name: 'ufw' } : { name: 'ufw', problem: expect.any(String), remedy };
  expect(findingsAfter(commands)).toEqual([expected]);
});

test('an inactive ufw has no finding', () => {
  expect(ufwFindings('Status: inactive\n', [tunnelNeed('10.77.0.12', '10.77.0.11')])).toEqual([]);
});

test('the problem names the rule and the node that it keeps out', () => {
  expect(findingsAfter('ufw deny from 10.77.0.11; ufw allow 7000/udp')[0].problem).toBe(
    `ufw's rule "Anywhere DENY IN 10.77.0.11" blocks incoming 7000/udp from 10.77.0.11, so it fails`,
  );
});

test.each([
  ['ufw allow from 10.77.0.0/24', undefined],
  ['ufw allow from 10.77.0.1 to any port 7000 proto udp', undefined],
  ['ufw deny from 192.0.2.7; ufw allow 7000/udp', undefined],
  ['ufw allow from 172.17.0.0/16', 'sudo ufw allow 7000/udp'],
])('with no peer known, "%s" leaves this to do: %s', (commands, remedy) => {
  expect(findingsAfter(commands, { remotes: [] })[0].remedy).toBe(remedy);
});

test('outgoing traffic has its own policy and rules', () => {
  const outgoing = (commands) => findingsAfter(commands, { direction: 'out' })[0].remedy;
  expect(outgoing('')).toBeUndefined();
  expect(outgoing('ufw allow 7000/udp; ufw default deny outgoing')).toBe('sudo ufw allow out 7000/udp');
});

test('VRRP needs no rule, because the agent accepts it', () => {
  expect(findingsAfter('', { protocol: 'vrrp', port: undefined })).toEqual([{ name: 'ufw' }]);
});
