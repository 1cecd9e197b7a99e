import { cpSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../../scripts/checkout.ts';
import { output, run } from '../../scripts/process.ts';

// No provider is installed, so each one's block is run on a blank object.
const DESCRIBE = `
  require "json"
  require "ostruct"
  require "vagrant"
  file = Vagrant::Environment.new.vagrantfile
  machines = file.machine_names.map do |name|
    vm = file.machine_config(name, nil, nil)[:config].vm
    sizes = vm.instance_variable_get(:@__providers).transform_values do |blocks|
      OpenStruct.new.tap { |size| blocks.each { |block| block.call(size, OpenStruct.new(vm: OpenStruct.new)) } }.to_h
    end
    upload, *, script = vm.provisioners.map(&:config)
    { name: vm.hostname, sizes: sizes, hasCheckout: !vm.synced_folders["/vagrant"][:disabled],
      address: vm.networks.assoc(:private_network)[1][:ip],
      upload: { source: upload.source, destination: upload.destination }, script: script.path, args: script.args }
  end
  puts JSON.generate(machines)`;

/** The environment of a Vagrant that has `dir` as its home, and its calls home turned off. */
export const vagrantEnv = (dir) => ({
  PATH: process.env.PATH,
  HOME: dir,
  VAGRANT_CHECKPOINT_DISABLE: '1',
  VAGRANT_BOX_UPDATE_CHECK_DISABLE: '1',
});

/** Vagrant on a copy of the Vagrantfile in `dir`. It loads no plugin, so it finds no provider that this machine has. */
export function vagrantIn(dir) {
  mkdirSync(join(dir, 'scripts/box'), { recursive: true });
  for (const file of ['Vagrantfile', 'scripts/provision.sh', 'scripts/box/choice.rb'])
    cpSync(join(ROOT, file), join(dir, file));
  const options = (env) => ({ cwd: dir, env: { ...vagrantEnv(dir), VAGRANT_NO_PLUGINS: '1', ...env } });
  return {
    validate: (env = {}) => run(['vagrant', 'validate', '--ignore-provider'], options(env)),
    /** As Vagrant itself reads them. */
    machines: async (env = {}) => JSON.parse(await output(['ruby', '-e', DESCRIBE], options(env))),
  };
}
