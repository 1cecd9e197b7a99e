# A Berth cluster in virtual machines: `vagrant up`, then `vagrant ssh manager -c 'sudo berth node ls'`.
# See docs/install.md.
require "fileutils"
require "openssl"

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

# With this key a worker can ask the manager for the package and a join token over SSH, and do nothing else.
join_key = File.join(__dir__, ".vagrant", "berth-join-key")
unless File.exist?(join_key)
  FileUtils.mkdir_p(File.dirname(join_key))
  File.write(join_key, OpenSSL::PKey::RSA.new(3072).to_pem, perm: 0o600)
end

Vagrant.configure("2") do |config|
  # Debian 13 packages a Node that is new enough.
  config.vm.box = ENV.fetch("BERTH_BOX", "debian/trixie64")
  config.vm.provider "virtualbox" do |_, override|
    override.vm.box = ENV.fetch("BERTH_BOX", "bento/debian-13")
  end

  [manager, *workers.cycle.first(count.to_i)].each_with_index do |shape, index|
    role = index.zero? ? "manager" : "worker"
    name = index.zero? ? role : "#{role}#{index}"
    config.vm.define name, primary: index.zero? do |node|
      node.vm.hostname = name
      node.vm.network "private_network", ip: "#{network}.#{10 + index}"
      # Only the manager builds.
      node.vm.synced_folder ".", "/vagrant", type: "rsync", disabled: !index.zero?,
                                             rsync__exclude: %w[/.berth/ /.git /dist/ /node_modules/]
      %w[libvirt virtualbox].each do |provider|
        node.vm.provider provider do |machine|
          machine.cpus = shape[:cpus]
          machine.memory = shape[:memory]
        end
      end
      node.vm.provision "file", source: join_key, destination: "/tmp/berth-join-key"
      node.vm.provision "shell", path: "scripts/provision.sh",
                                 args: [role, "#{network}.10", "/tmp/berth-join-key", *shape[:labels]]
    end
  end
end
