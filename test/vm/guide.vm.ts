// Types docs/first-cluster.md into a bare VM, which is the guide's n1. The lab's host stands in for the guide's n2.
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { marked } from 'marked';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { VM_ADDRESS } from '../../scripts/vm/disk.ts';
import { Vm } from '../../scripts/vm/vm.ts';
import { Daemon } from '../support/daemon.ts';
import { BOX_1, lab, REGISTRY, resetLab } from '../support/lab.ts';
import { fillNpmCache, pack } from './packages.ts';
import { asUser, NODE_TIMEOUT, patiently, printJournalOnFailure } from './support.ts';

const ADDRESSES = { '10.77.0.11': VM_ADDRESS, '10.77.0.12': lab.address('n1') };

let vm: Vm;
printJournalOnFailure(() => vm);
afterAll(async () => {
  await vm?.remove();
  await resetLab();
});

test('the first guide takes a bare Debian 13 to a cluster that serves its page', async () => {
  const guide = readFileSync(join(ROOT, 'docs/first-cluster.md'), 'utf8');
  const tokens = marked.lexer(guide.replace(/10\.77\.0\.1[12]/g, (address) => ADDRESSES[address]));
  const blocks = (lang) => tokens.filter((token) => token.lang === lang).map((token) => token.text);
  const [build, install] = blocks('sh');
  expect(build).toBe('npm ci && npm pack');

  vm = await Vm.create(lab, 'bare');
  const [file] = await Promise.all([pack(), vm.boot()]);
  // The lab's registry is the engines' mirror of Docker Hub.
  const publish = 'docker pull $1; docker tag $1 $2; docker push $2; docker rmi $1 $2';
  await lab.output('n1', ['sh', '-ec', publish, 'sh', BOX_1, `${REGISTRY}/library/busybox`]);
  await fillNpmCache(vm, file);
  await vm.sh(`
    hostname n1; echo 127.0.1.1 n1 >>/etc/hosts
    echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
    printf 'force-unsafe-io\\npath-exclude=/usr/share/doc/*\\n' >/etc/dpkg/dpkg.cfg.d/quick
    apt-get update
    mkdir /etc/systemd/system/berth.service.d
    printf '[Service]\\nEnvironment=BERTH_NODE_TIMEOUT=${NODE_TIMEOUT[1]}\\n' >/etc/systemd/system/berth.service.d/slow.conf`);
  const type = await asUser(vm);
  await type(`curl -fsSO ${await vm.serve(basename(file), file)}`);
  await type(`cat >compose.yaml <<'END'\n${blocks('yaml')[0]}\nEND`);

  await type(install);
  let screen = '';
  for (const step of blocks('console').flatMap((block) => block.split(/^(?=\w+\$ )/m))) {
    const [, host, command, shown] = /^(\w+)\$ ([^\n]+)(.*)$/s.exec(step);
    if (host === 'n2') {
      await lab.output('n1', ['hostname', 'n2']);
      onTestFinished(() => lab.output('n1', ['hostname', 'n1']));
      // On a machine this slow, `berth install` may print only the command that makes the line.
      const args = ['agent', '--join', /berth1_\S+/.exec(await type('sudo berth token agent --command'))[0]];
      const agent = new Daemon({ host: 'n1', dataDir: join(lab.dir, 'n2-agent'), args }).start();
      onTestFinished(() => agent.kill());
      await patiently(async () => expect(await type('sudo berth node ls')).toMatch(/^n2 +ready/m));
    } else if (command.startsWith('curl')) await patiently(async () => expect(await type(command)).toBe(shown.trim()));
    else screen = await type(command.replace('install up', '$& --timeout 10m'));
  }
  expect(screen).toContain('Removed hello.');
});
