// Types the commands of docs/first-cluster.md into two booted machines, and compares what they print with the page.
// The guide's `sh` blocks install the package, which install.engine.test.ts covers; here `berth` is the checkout's build.
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { marked } from 'marked';
import { expect, onTestFinished, test } from 'vitest';
import { berthCommand, ROOT } from '../../scripts/checkout.ts';
import { BOX_1, Lab, REGISTRY } from '../../scripts/lab/lab.ts';
import { TEST_LAB } from '../../scripts/lab/orphans.ts';
import { eventually } from '../support/eventually.ts';
import { Machine } from './machine.ts';
import { writeStandIns } from './packages.ts';

const JOIN_LINE = /curl -fsSko .*\| sh berth-join\.sh/;
/** These machines have all the packages. test/vm/ joins a bare one. */
const APT_LINE = /^Installing with apt.*\n/m;
/** Booted machines have no memory cgroup to hand to Docker. */
const LAB_WARNING = /^warning: the kernel can't limit a container's memory.*\n/m;
/** These change nothing, so they can be repeated until the cluster has settled, as it has for a person who types. */
const READS = /^curl http|^sudo berth (node ls|ps)\b/;

function readGuide() {
  const tokens = marked.lexer(readFileSync(join(ROOT, 'docs/first-cluster.md'), 'utf8'));
  const blocks = (lang: string) => tokens.filter((token) => token.lang === lang).map((token) => token.text);
  const steps = blocks('console')
    .flatMap((block) => block.split(/^(?=\w+\$ )/m))
    .map((step) => {
      const [, host, command, shown] = /^(\w+)\$ ([^\n]+)(.*)$/s.exec(step);
      return { host, command, shown };
    });
  return { composeFile: blocks('yaml')[0], steps };
}

/** What is left on a terminal. Progress is redrawn after `ESC [ N F`, which goes back N lines. */
function screenOf(printed: string) {
  const [first, ...redraws] = printed.replaceAll('\r\n', '\n').split(/\p{Cc}\[(?=\d+F)/u);
  const screen = redraws.reduce((before, redraw) => {
    const kept = before.split('\n').slice(0, -1 - Number.parseInt(redraw, 10));
    return [...kept, redraw.replace(/^\d+F/, '')].join('\n');
  }, first);
  return stripVTControlCharacters(screen).replace(LAB_WARNING, '');
}

/** Masks what differs between runs and machines. Lines are sorted, since either replica may land on either node. */
function comparable(text: string) {
  return text
    .replace(JOIN_LINE, 'JOIN-LINE')
    .replace(APT_LINE, '')
    .replace(/^[a-z0-9]{12}(?= {2})/gm, 'ID')
    .replace(/(?<=_web\.)\d+/g, 'SLOT')
    .replace(/\b10\.212\.\d+\.\d+/g, 'TASK-ADDRESS')
    .replace(/http:\S+(?=.*on every node)/g, 'URL-OF-ANY-NODE')
    .replace(/(?<= {2})\d+[sm](?= {2})/g, 'AGE')
    .replace(/0\/\d+ +0B\/\S+ +\S+ +\S+/g, 'CPUS MEMORY AGENT ENGINE')
    .trim()
    .split('\n')
    .map((line) => line.trim().replace(/ +/g, ' '))
    .sort();
}

async function bootMachines() {
  const lab = await Lab.up(`${TEST_LAB}-guide`, 2);
  onTestFinished(() => lab.down());
  // The lab's registry is the engines' mirror of Docker Hub.
  const busybox = `${REGISTRY}/library/busybox`;
  const publish = 'docker pull $1; docker tag $1 $2; docker push $2; docker rmi $1 $2';
  await lab.output('n1', ['sh', '-ec', publish, 'sh', BOX_1, busybox]);
  const bin = writeStandIns(join(lab.dir, 'stand-ins'));
  symlinkSync(berthCommand([])[1], join(bin, 'berth'));
  // The loaded machine that runs the tests must not pass for a lost node.
  const env = { PATH: `${bin}:${lab.searchPath}`, TERM: 'xterm', BERTH_NODE_TIMEOUT: '1m' };
  const [n1, n2] = await Promise.all(lab.hosts.map((name) => Machine.boot(lab, name, { name, env })));
  return { n1, n2 };
}

test('the first guide prints what it shows', { timeout: 300_000 }, async () => {
  const { composeFile, steps } = readGuide();
  expect(steps.map(({ command }) => command)).toContain('sudo berth deploy');
  const machines = await bootMachines();
  await machines.n1.write('/srv/guide/compose.yaml', composeFile);

  let joinLine = '';
  for (const { host, command, shown } of steps) {
    const type = async () => {
      const onTerminal = 'mkdir -p /srv/guide; cd /srv/guide; script --quiet --return --command "$1" /dev/null';
      const args = [`stty cols 200 rows 50; ${command.replace(JOIN_LINE, () => joinLine)}`];
      const screen = screenOf(await machines[host].sh(onTerminal, { args }));
      expect(comparable(screen), command).toEqual(comparable(shown));
      return screen;
    };
    const screen = await (READS.test(command) ? eventually(type) : type());
    joinLine = JOIN_LINE.exec(screen)?.[0] ?? joinLine;
  }
});
