# A Berth cluster in virtual machines: `npm run box`, `vagrant up`, then `vagrant ssh manager -c 'sudo berth node ls'`.
# See docs/install.md.
require "fileutils"
require "openssl"
require_relative "scripts/box/choice"

# VirtualBox allows private networks only inside 192.168.56.0/21.
network = "192.168.56"
max_workers = 50

manager = { cpus: 2, memory: 2048, labels: %w[zone=a disk=hdd] }
# Workers past the last of these start again at the first.
workers = [
  { cpus: 2, memory: 2048, labels: %w[zone=a disk=ssd] },
  { cpus: 1, memory: 1024, labels: %w[zone=b disk=hdd] },
  { cpus: 1, memory: 1536, labels: %w[zone=b disk=ssd] },
]

count = ENV.fetch("BERTH_WORKERS", "3")
unless count.match?(/\A\d+\z/) && count.to_i <= max_workers
  abort "BERTH_WORKERS is #{count.inspect}; write a whole number from 0 to #{max_workers}"
end

kvm = ENV.fetch("BERTH_KVM", "on")
abort "BERTH_KVM is #{kvm.inspect}; write on or off" unless %w[on off].include?(kvm)
emulated = kvm == "off"

package = File.expand_path(ENV["BERTH_PACKAGE"]) unless ENV["BERTH_PACKAGE"].to_s.empty?

box = BoxChoice.new(ENV["BERTH_BOX"], File.join(__dir__, ".boxes"))

# With this key a worker can ask the manager for a join command over SSH, and do nothing else.
join_key = File.join(__dir__, ".vagrant", "berth-join-key")
unless File.exist?(join_key)
  FileUtils.mkdir_p(File.dirname(join_key))
  File.write(join_key, OpenSSL::PKey::RSA.new(3072).to_pem, perm: 0o600)
end

Vagrant.configure("2") do |config|
  box.apply(config)
  config.vm.boot_timeout = 1200 if emulated

  [manager, *workers.cycle.first(count.to_i)].each_with_index do |shape, index|
    role = index.zero? ? "manager" : "worker"
    name = index.zero? ? role : "#{role}#{index}"
    config.vm.define name, primary: index.zero? do |node|
      node.vm.hostname = name
      node.vm.network "private_network", ip: "#{network}.#{10 + index}"
      # Only the manager builds.
      node.vm.synced_folder ".", "/vagrant", type: "rsync", disabled: !index.zero?,
                                             rsync__exclude: %w[/.berth/ /.boxes /.git /dist/ /node_modules/ *.box]
      node.vm.provider "virtualbox" do |machine|
        machine.cpus = shape[:cpus]
        machine.memory = shape[:memory]
      end
      node.vm.provider "libvirt" do |machine|
        machine.cpus = emulated ? 1 : shape[:cpus]
        machine.memory = shape[:memory]
        next unless emulated

        machine.driver = "qemu"
        machine.cpu_mode = "custom"
        machine.cpu_model = RbConfig::CONFIG["host_cpu"].match?(/aarch64|arm64/) ? "cortex-a72" : "Nehalem"
      end

      # An emulated machine that is busy must not pass for a lost one, and an emulated manager is slow to build.
      env = emulated ? { "BERTH_NODE_TIMEOUT" => "1m", "MANAGER_WAIT" => "7200" } : {}
      node.vm.provision "file", source: join_key, destination: "/tmp/berth-join-key"
      if package && index.zero?
        env["PACKAGE"] = "/tmp/berth.tgz"
        node.vm.provision "file", source: package, destination: env["PACKAGE"]
      end
      node.vm.provision "shell", path: "scripts/provision.sh", env: env,
                                 args: [role, "#{network}.10", "/tmp/berth-join-key", *shape[:labels]]
    end
  end
end
