# Runs inside the new root image.
set -eu

useradd --create-home --uid 1000 --shell /bin/bash agent
echo 'agent ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/agent
chmod 440 /etc/sudoers.d/agent
install -d -o agent -g agent /workspace

# Login shells set a PATH of their own. Agents that were written for Sprites look for a guide in its place.
ln -s /.box/bin/box /usr/local/bin/box
mkdir /.sprite
ln -s /.box/README.md /.sprite/llm.txt

# The image has no init to supply these. Box's stand-in takes the signals that systemd does.
power_command() {
    printf '#!/bin/sh\nkill -%s 1 2>/dev/null || { echo "%s: use sudo" >&2; exit 1; }\n' "$2" "$1" \
        > "/usr/local/sbin/$1"
    chmod +x "/usr/local/sbin/$1"
}
power_command poweroff 38
power_command halt 38
power_command reboot 39

# Slow, and of no use, on an emulated CPU.
echo 'Acquire::Languages "none";' > /etc/apt/apt.conf.d/50no-translations

# These fetch the package lists before an install that needs them.
ln -s /.box/lib/apt /usr/local/bin/apt
ln -s /.box/lib/apt /usr/local/bin/apt-get
# This says why a ping cannot leave the box.
ln -s /.box/lib/ping /usr/local/bin/ping

# Cron would run them, and change a disk that the user had left alone.
rm /etc/cron.daily/apt-compat /etc/cron.daily/dpkg

# The agent writes these when a box starts; nothing of the build host may stay.
rm -f /etc/hostname /etc/hosts /etc/resolv.conf /etc/machine-id /etc/apt/apt.conf.d/99mmdebstrap
mv /etc/apt/sources.list /etc/apt/sources.list.d/debian.list
mkdir -p /var/lib/box
sha256sum /etc/apt/sources.list.d/debian.list > /var/lib/box/written
