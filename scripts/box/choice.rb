require "digest"
require "uri"

# The box of the Vagrantfile's machines: the URL, file or name in BERTH_BOX, or else what `npm run box` has built.
class BoxChoice
  # Where both are installed, Vagrant takes the first.
  PROVIDERS = %w[virtualbox libvirt].freeze
  URL = %r{\A[a-z][a-z0-9+]*://}i
  PATH = %r{\A[/.~]|\.box\z}
  ONE_MESSAGE = Mutex.new

  def initialize(given, built_dir)
    @given = given.to_s
    @files = {}
    if @given.empty?
      @files = PROVIDERS.to_h { |provider| [provider, File.join(built_dir, "#{provider}.box")] }
    elsif @given.start_with?("file://")
      @files.default = URI::DEFAULT_PARSER.unescape(@given.delete_prefix("file://"))
    elsif @given.match?(URL)
      @url = @given
    elsif @given.match?(PATH) || File.file?(@given)
      @files.default = File.expand_path(@given)
    else
      @name = @given
    end
  end

  def apply(config)
    # A name that differs by provider would make Vagrant forget the box that an existing machine was made from.
    config.vm.box = name
    config.vm.box_url = @url || url_of(@files.default)
    config.vm.box_check_update = false
    PROVIDERS.each do |provider|
      config.vm.provider(provider) { |_, override| override.vm.box_url = url_of(@files[provider]) if @given.empty? }
    end
    config.trigger.before(:up, name: "Check the box") { |trigger| trigger.ruby { |_, machine| check(machine) } }
  end

  private

  # Vagrant keeps a copy of each box by its name, and never looks at the source again. So a new file gets a new name.
  def name
    @name ||= begin
      files = [*@files.values, *@files.default].select { |file| File.file?(file) }
      source = [@url, *files.map { |file| [File.size(file), File.mtime(file).to_f] }]
      "berth-#{Digest::SHA256.hexdigest(source.inspect)[0, 12]}"
    end
  end

  def url_of(file)
    "file://#{URI::DEFAULT_PARSER.escape(file)}" if file
  end

  def check(machine)
    problem = missing(machine.provider_name.to_s)
    if !machine.id
      stop(problem) if problem
    elsif !problem && machine.box && machine.box.name != name
      machine.ui.warn("This machine was made from another box, and keeps it until `vagrant destroy #{machine.name}`.")
    end
  end

  def missing(provider)
    file = @files[provider]
    if file && File.file?(file)
      nil
    elsif @given.empty?
      builds = "build one with `npm run box`, or " if file
      "There is no box for #{provider}: #{builds}set BERTH_BOX to the URL or file of a Debian 13 box."
    elsif file
      "BERTH_BOX names #{file}, and there is no such file."
    end
  end

  # libvirt starts each machine in a thread of its own, and an error raised there is printed for each, with a backtrace.
  def stop(message)
    ONE_MESSAGE.synchronize do
      $stderr.puts message
      exit!(1)
    end
  end
end
