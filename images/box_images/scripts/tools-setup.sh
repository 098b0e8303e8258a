# Runs inside the new tools tree: makes the initramfs, and the folder that boxes see as /.box.
set -eu

release=$(ls /usr/lib/modules)
mv "/boot/vmlinuz-$release" /boot/bzImage

initramfs=$(mktemp -d)
mkdir "$initramfs/bin" "$initramfs/dev" "$initramfs/modules" "$initramfs/tools"
cp /usr/bin/busybox "$initramfs/bin/"
modprobe -S "$release" --show-depends -a virtio_mmio virtio_blk ext4 |
    busybox awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", NR, $2 }' |
    while read -r order module; do
        busybox xzcat "$module" > "$initramfs/modules/$order.ko"
    done
cat > "$initramfs/init" <<'INIT'
#!/bin/busybox sh
set -e
busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do busybox insmod "$module"; done
busybox mount -t ext4 -o ro /dev/vda /tools
busybox mount --move /dev /tools/dev
exec busybox switch_root /tools /usr/bin/python3 -S -X utf8 -m box_guest
INIT
chmod +x "$initramfs/init"
(cd "$initramfs" && busybox find . | busybox cpio -o -H newc > /boot/initramfs)
rm -r "$initramfs"

# These run in boxes whose own libraries may be different, or gone.
mkdir -p /opt/box/bin /opt/box/lib
cp /usr/bin/busybox /opt/box/bin/
cp /usr/lib/openssh/sftp-server /opt/box/lib/
ldd /usr/lib/openssh/sftp-server | busybox grep -o '/[^ ]*' | busybox xargs -I{} cp -L {} /opt/box/lib/
ln -s busybox /opt/box/bin/sh

rm -rf /usr/share/doc /usr/share/man /usr/share/locale /usr/share/info /usr/share/zoneinfo
