# Runs inside the new root image, after debian-setup.sh.

# systemd brings its own.
rm /usr/local/sbin/poweroff /usr/local/sbin/halt /usr/local/sbin/reboot

# Nobody is at the console, and /tmp stays on the disk, where checkpoints keep it and it takes no memory.
systemctl mask getty.target tmp.mount
systemctl set-default multi-user.target
# They would all come due after a long sleep, and change a disk that the user had left alone.
systemctl mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer systemd-tmpfiles-clean.timer
# The kernel loads modules by itself, from the tools disk.
systemctl mask modprobe@.service systemd-modules-load.service
# Every start waits for these, which look for hardware and kernel options that a box lacks.
systemctl mask dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount
mkdir -p /etc/systemd/system-generators
for generator in debug getty gpt-auto hibernate-resume run ssh system-update tpm2; do
    ln -s /dev/null "/etc/systemd/system-generators/systemd-$generator-generator"
done

mkdir -p /etc/systemd/system.conf.d /etc/systemd/journald.conf.d
# The agent gives a whole shutdown 20 s. A timer would otherwise be up to a minute late.
printf '[Manager]\nDefaultTimeoutStopSec=8s\nDefaultTimerAccuracySec=1s\nShowStatus=no\n' \
    > /etc/systemd/system.conf.d/box.conf
printf '[Journal]\nSystemMaxUse=128M\n' > /etc/systemd/journald.conf.d/box.conf

# Spares each new box the work that follows an update of /usr.
/usr/lib/systemd/systemd-update-done
rm -f /var/lib/dbus/machine-id /var/lib/systemd/random-seed
