import { mkdirSync, mkdtempSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { run } from '../../scripts/process.ts';

// Vagrant takes seconds to load, so this gives the choice blank objects. test/vm/vagrant.vm.ts has the real ones.
const UP = `
  require "json"
  require "ostruct"
  given, provider, made_from = ARGV
  vm, trigger = OpenStruct.new, Object.new
  machine = OpenStruct.new(name: "manager", provider_name: provider.to_sym, ui: Object.new)
  machine.id, machine.box = "1", OpenStruct.new(name: made_from) if made_from
  config = OpenStruct.new(vm: vm, trigger: trigger)
  vm.define_singleton_method(:provider) { |name, &block| block.call(nil, config) if name == provider }
  machine.ui.define_singleton_method(:warn) { |text| $stderr.puts text }
  trigger.define_singleton_method(:before) { |*, &block| block.call(self) }
  trigger.define_singleton_method(:ruby) { |&block| block.call(nil, machine) }
  BoxChoice.new(given, File.expand_path("built")).apply(config)
  puts JSON.generate(name: vm.box, url: vm.box_url, checks: vm.box_check_update)`;

let dir: string;
beforeEach(() => {
  dir = mkdtempSync(join(tmpdir(), 'berth-box-'));
  mkdirSync(join(dir, 'built'));
});
afterEach(() => rmSync(dir, { recursive: true, force: true }));

/** What `vagrant up` gets for a new machine, or for one that was made from the box named `madeFrom`. */
async function up(given, provider = 'libvirt', ...madeFrom) {
  const choice = join(ROOT, 'scripts/box/choice.rb');
  const { code, stdout, stderr } = await run(['ruby', '-r', choice, '-e', UP, given, provider, ...madeFrom], {
    cwd: dir,
    env: { PATH: process.env.PATH },
  });
  return { code, said: stderr.trim(), ...JSON.parse(stdout || '{}') };
}

function writeBox(file, seconds = 1) {
  writeFileSync(join(dir, file), 'box');
  utimesSync(join(dir, file), seconds, seconds);
}

test('each provider gets the box that was built for it, under one name', async () => {
  for (const provider of ['libvirt', 'virtualbox']) writeBox(`built/${provider}.box`);
  const libvirt = await up('');
  expect(libvirt).toMatchObject({ code: 0, said: '', url: `file://${dir}/built/libvirt.box`, checks: false });
  expect(await up('', 'virtualbox')).toEqual({ ...libvirt, url: `file://${dir}/built/virtualbox.box` });
});

test('a missing box stops a new machine with one sentence, and no existing machine', async () => {
  writeBox('built/virtualbox.box');
  const otherwise = 'set BERTH_BOX to the URL or file of a Debian 13 box.';
  for (const [given, provider, said] of [
    ['', 'libvirt', `There is no box for libvirt: build one with \`npm run box\`, or ${otherwise}`],
    ['', 'parallels', `There is no box for parallels: ${otherwise}`],
    ['boxes/gone.box', 'libvirt', `BERTH_BOX names ${dir}/boxes/gone.box, and there is no such file.`],
    ['file:///gone%20too', 'libvirt', 'BERTH_BOX names /gone too, and there is no such file.'],
  ]) {
    expect(await up(given, provider)).toEqual({ code: 1, said });
    expect(await up(given, provider, 'berth-old')).toMatchObject({ code: 0, said: '' });
  }
});

test('BERTH_BOX is a URL, a file or the name of a box, and wins over the built one', async () => {
  for (const file of ['built/libvirt.box', 'my box']) writeBox(file);
  const url = 'https://ann:hush@boxes.invalid/debian.box';
  const named = expect.stringMatching(/^berth-\w{12}$/);
  expect(await up(url)).toMatchObject({ code: 0, url, name: named });
  expect((await up(url)).name).not.toBe((await up(`${url}?2`)).name);
  for (const given of ['my box', `${dir}/my box`, `file://${dir}/my%20box`])
    expect(await up(given, 'parallels')).toMatchObject({ code: 0, url: `file://${dir}/my%20box`, name: named });
  expect(await up('debian/trixie64')).toEqual({ code: 0, said: '', name: 'debian/trixie64', url: null, checks: false });
});

test.each(['', 'built/libvirt.box'])('a rebuilt box is a new one, and an older machine says so (%j)', async (given) => {
  writeBox('built/libvirt.box');
  const { name } = await up(given);
  expect(await up(given, 'libvirt', name)).toMatchObject({ name, said: '' });
  writeBox('built/libvirt.box', 2);
  expect((await up(given)).name).not.toBe(name);
  expect(await up(given, 'libvirt', name)).toMatchObject({
    code: 0,
    said: 'This machine was made from another box, and keeps it until `vagrant destroy manager`.',
  });
});
