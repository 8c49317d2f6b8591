#!/bin/busybox sh
# The test guest's only process. It runs each line from its console, and then prints a line with the status.
/bin/busybox --install -s /bin
mkdir /proc /disk /ram
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t tmpfs -o size=90% ram /ram
for module in virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk; do
    [ ! -e /$module.ko* ] || insmod /$module.ko*
done
mount /dev/vda /disk
stty -echo -onlcr
echo "status $?"
while read -r line; do
    (eval "$line") </dev/null
    echo "status $?"
done
