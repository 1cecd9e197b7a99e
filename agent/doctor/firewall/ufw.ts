// Reads `ufw status verbose`, and writes the ufw commands that open what is closed.
import type { Finding } from '../../../shared/protocol/doctor.ts';
import { finding } from '../../util/finding.ts';
import { findGap, type Gap, type Need, portOf, type Rule, trafficOf } from './rules.ts';

const RULE_LINE = /^(.+?) +(ALLOW|DENY|REJECT|LIMIT) (IN|OUT) +(.+?)(?: +\(log(?:-all)?\))?(?: +# .*)? *$/;
/** A "To" or "From" column: `[ADDRESS] [PORTS][/PROTOCOL] [(APPLICATION)] [on INTERFACE]`. IPv6 doesn't match. */
const COLUMN =
  /^(?:Anywhere|(\d+\.\d+\.\d+\.\d+(?:\/\d+)?))? ?(\d[\d,:]*)?(?:\/([a-z]\w*))?(?: \(.*\))?(?: on (\S+))?$/;

interface UfwRule extends Rule {
  action?: string;
}

function columnOf(text: string): Record<'address' | 'ports' | 'protocol' | 'device', string | undefined> | undefined {
  const match = text.includes('(v6)') ? null : COLUMN.exec(text);
  return match ? { address: match[1], ports: match[2], protocol: match[3], device: match[4] } : undefined;
}

function ruleIn(line: string): UfwRule[] {
  const [, toText = '', action = '', way, fromText = ''] = RULE_LINE.exec(line) ?? [];
  const [to, from] = [columnOf(toText), columnOf(fromText)];
  // Berth's packets come from any port, so a rule for some source ports decides nothing.
  if (!way || !to || !from || from.ports) return [];
  const [local, remote] = way === 'IN' ? [to, from] : [from, to];
  return [
    {
      // LIMIT refuses an address's sixth new connection in 30 s, which a tunnel or a few commands soon reach.
      allows: action === 'ALLOW',
      action: action.toLowerCase(),
      text: `${toText} ${action} ${way} ${fromText}`,
      direction: way === 'IN' ? 'in' : 'out',
      protocol: to.protocol ?? from.protocol,
      ports: to.ports,
      device: local.device,
      local: local.address,
      remotes: remote.address ? [{ range: remote.address }] : [],
    },
  ];
}

function rulesIn(status: string): UfwRule[] {
  const policy = (direction: Need['direction'], word: string): UfwRule => ({
    direction,
    allows: !new RegExp(`^Default:.*\\b(deny|reject) \\(${word}\\)`, 'm').test(status),
  });
  return [...status.split('\n').flatMap(ruleIn), policy('in', 'incoming'), policy('out', 'outgoing')];
}

/** The commands that allow the traffic for one remote address, or for all. */
function commandsFor(need: Need, gap: Gap<UfwRule>, rules: UfwRule[], remote: string | undefined): string[] {
  const { direction, protocol, port } = need;
  const ends = direction === 'in' ? `from ${remote} to any` : `to ${remote}`;
  const traffic = `${direction === 'out' ? 'out ' : ''}${remote ? `proto ${protocol} ${ends} port ${port}` : portOf(need)}`;
  const twin = rules.find(
    (rule) =>
      rule.direction === direction &&
      rule.protocol === protocol &&
      rule.ports === String(port) &&
      rule.remotes?.[0]?.range === remote &&
      !rule.device &&
      !rule.local,
  );
  // ufw changes the action of a rule for the same traffic in place, and refuses to prepend a second one.
  if (!gap.rule.text || gap.rule === twin) return [`ufw allow ${traffic}`];
  return [...(twin ? [`ufw delete ${twin.action} ${traffic}`] : []), `ufw prepend allow ${traffic}`];
}

/** There is no finding if ufw is inactive. */
export function ufwFindings(status: string, needs: Need[]): Finding[] {
  if (!/^Status: active$/m.test(status)) return [];
  const rules = rulesIn(status);
  // The agent's own iptables rules accept VRRP ahead of ufw's.
  const problems = needs
    .filter(({ protocol }) => protocol !== 'vrrp')
    .flatMap((need) => {
      const gap = findGap(need, () => rules);
      if (!gap) return [];
      const remotes = gap.remotes.length > 0 ? gap.remotes : [undefined];
      const commands = remotes.flatMap((remote) => commandsFor(need, gap, rules, remote));
      const subject = gap.rule.text ? `ufw's rule "${gap.rule.text}"` : 'ufw';
      const verb = gap.rule.action === 'limit' ? 'throttles' : 'blocks';
      const problem = `${subject} ${verb} ${trafficOf(need, gap)}, so ${need.consequence}`;
      return finding('ufw', problem, commands.map((command) => `sudo ${command}`).join(' && '));
    });
  return problems.length > 0 ? problems : [{ name: 'ufw' }];
}
