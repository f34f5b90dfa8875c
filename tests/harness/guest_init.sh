#!/busybox sh
# shellcheck shell=sh
# The guest's first process. It mounts the host's files, then takes orders from the console.
set -e
/busybox mkdir -p /bin /host /proc /dev
/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

mount -t 9p -o trans=virtio,ro,cache=loose,msize=262144 root /host
mount -t 9p -o trans=virtio,msize=262144 jobs /host/mnt
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t tmpfs run /host/run
mount -t devtmpfs dev /host/dev
mkdir /dev/shm
mount -t tmpfs shm /host/dev/shm
stty -echo
echo "guest ready"

set +e
while read -r order job signal; do
  folder=/host/mnt/$job
  case $order in
    start)
      (
        setsid chroot /host /bin/sh "/mnt/$job/command" </dev/null >>"$folder/stdout" 2>>"$folder/stderr" &
        echo $! >"/$job.pid"
        wait $!
        echo $? >"$folder/status"
      ) &
      ;;
    signal)
      until [ -s "/$job.pid" ]; do sleep 0.01; done
      kill "-$signal" "$(cat "/$job.pid")"
      ;;
  esac
done
