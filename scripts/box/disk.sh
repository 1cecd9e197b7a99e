#!/bin/bash
# Usage: disk.sh DISK PUBLIC_KEY MIRROR KEYRING
# Writes a raw disk that boots Debian 13, with all that Vagrant and a node need. Run it as root, in a mount namespace of
# its own. It uses no loop device and starts no VM.
set -euo pipefail
disk=$1 key=$2 mirror=$3 keyring=$4
here=$(dirname "$(realpath "$0")")
umask 022

architecture=$(dpkg --print-architecture)
case $architecture in
amd64) grub='grub-pc-bin grub-efi-amd64-bin' efi_format=x86_64-efi efi_file=BOOTX64.EFI console=ttyS0 ;;
arm64) grub=grub-efi-arm64-bin efi_format=arm64-efi efi_file=BOOTAA64.EFI console=ttyAMA0 ;;
esac

scratch=$(mktemp -d -p /var/tmp berth-box.XXXXXX)
root=$scratch/root
trap 'umount --quiet "$root/proc" || true; rm -rf --one-file-system "$scratch"' EXIT
# apt downloads as a user of its own.
chmod 755 "$scratch"

# The cloud kernel lacks VirtualBox's disk controller and network card.
mmdebstrap --variant=minbase --keyring="$keyring" \
  --include="linux-image-$architecture zstd $grub systemd-sysv systemd-resolved udev dbus kmod e2fsprogs" \
  --include="openssh-server sudo procps curl less nano $(bash "$here/../provision.sh" packages)" \
  trixie "$root" "$mirror"
mount -t proc proc "$root/proc"
inside() { chroot "$root" "$@"; }

echo debian >"$root/etc/hostname"
printf '127.0.0.1 localhost\n::1 localhost\n' >"$root/etc/hosts"
echo 'LABEL=root / ext4 defaults 0 1' >"$root/etc/fstab"
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
# Vagrant sets up the other interfaces.
cat >"$root/etc/systemd/network/10-eth0.network" <<END
[Match]
Name=eth0
[Network]
DHCP=ipv4
[DHCPv4]
ClientIdentifier=mac
END
inside systemctl --quiet enable systemd-networkd
# These would hold apt's lock just as Vagrant provisions.
inside systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer

# Each machine makes its own id and host key when it first boots.
: >"$root/etc/machine-id"
rm -f "$root"/etc/ssh/ssh_host_* "$root/var/lib/dbus/machine-id"
host_key=/etc/ssh/ssh_host_ed25519_key
echo "HostKey $host_key" >"$root/etc/ssh/sshd_config.d/host-key.conf"
install -D -m 644 /dev/stdin "$root/etc/systemd/system/ssh.service.d/host-key.conf" <<END
[Service]
ExecStartPre=
ExecStartPre=sh -c '[ -e $host_key ] || ssh-keygen -q -t ed25519 -N "" -f $host_key'
END

inside useradd --create-home --shell /bin/bash vagrant
echo 'vagrant ALL=(ALL) NOPASSWD: ALL' | install -m 440 /dev/stdin "$root/etc/sudoers.d/vagrant"
install -d -m 700 "$root/home/vagrant/.ssh"
install -m 600 "$key" "$root/home/vagrant/.ssh/authorized_keys"
inside chown -R vagrant: /home/vagrant

# Debian keeps these two links on the newest kernel.
install -D -m 644 /dev/stdin "$root/boot/grub/grub.cfg" <<END
linux /vmlinuz root=LABEL=root net.ifnames=0 console=tty0 console=$console quiet
initrd /initrd.img
boot
END
# Writes a GRUB of that format, with any further modules, to $scratch/grub.
grub_image() {
  inside grub-mkimage --output /grub --prefix '(,msdos2)/boot/grub' --format "$@" part_msdos ext2 normal linux boot gzio
  mv "$root/grub" "$scratch"
}

# The first MiB holds the partition table and GRUB for a BIOS. An EFI partition and the root follow.
efi_mib=15 root_mib=20464
truncate --size $((1 + efi_mib + root_mib))M "$disk"
printf '1MiB,%sMiB,ef\n,,83,*\n' $efi_mib | sfdisk --quiet "$disk"
grub_image $efi_format
mformat -i "$disk@@1M" -T $((efi_mib * 2048)) -h 64 -s 32 ::
mmd -i "$disk@@1M" ::/EFI ::/EFI/BOOT
mcopy -i "$disk@@1M" "$scratch/grub" ::/EFI/BOOT/$efi_file
if [ "$architecture" = amd64 ]; then
  dd status=none conv=notrunc if="$root/usr/lib/grub/i386-pc/boot.img" of="$disk" bs=440 count=1
  grub_image i386-pc biosdisk
  dd status=none conv=notrunc if="$scratch/grub" of="$disk" bs=512 seek=1
fi
umount "$root/proc"
mkfs.ext4 -q -F -L root -d "$root" -E offset=$(((1 + efi_mib) << 20)),nodiscard "$disk" ${root_mib}M
