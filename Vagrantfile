# A Berth cluster in virtual machines: `vagrant up`, then `vagrant ssh manager -c 'sudo berth node ls'`.
require "fileutils"
require "openssl"

WORKERS = Integer(ENV.fetch("BERTH_WORKERS", "3"))
# VirtualBox allows private networks only inside 192.168.56.0/21.
NETWORK = "192.168.56"
MANAGER_ADDRESS = "#{NETWORK}.10"

# With this key a worker can ask the manager for a join token over SSH, and do nothing else.
join_key = File.join(__dir__, ".vagrant", "berth-join-key")
unless File.exist?(join_key)
  FileUtils.mkdir_p(File.dirname(join_key))
  File.write(join_key, OpenSSL::PKey::RSA.new(3072).to_pem, perm: 0o600)
end

Vagrant.configure("2") do |config|
  # Debian 13 packages a Node that is new enough.
  config.vm.box = ENV.fetch("BERTH_BOX", "debian/trixie64")
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: %w[.berth/ .git/ dist/ node_modules/]

  config.vm.provider "libvirt" do |machine|
    machine.cpus = 2
    machine.memory = 1536
  end
  config.vm.provider "virtualbox" do |machine, override|
    override.vm.box = ENV.fetch("BERTH_BOX", "bento/debian-13")
    machine.cpus = 2
    machine.memory = 1536
  end

  (0..WORKERS).each do |index|
    name = index.zero? ? "manager" : "worker#{index}"
    config.vm.define name, primary: index.zero? do |node|
      node.vm.hostname = name
      node.vm.network "private_network", ip: "#{NETWORK}.#{10 + index}"
      node.vm.provision "file", source: join_key, destination: "/tmp/berth-join-key"
      node.vm.provision "shell", path: "scripts/provision.sh",
                                 args: [index.zero? ? "manager" : "worker", MANAGER_ADDRESS, "/tmp/berth-join-key"]
    end
  end
end
