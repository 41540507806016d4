# Prints the files that hardware detection reads, for a machine that has only a shell. Each follows an "@@ PATH" line.
# The worker's container is not in this login's cgroup, so its limits are left out.
show() { for file; do [ -r "$file" ] && { echo "@@ $file"; cat "$file" 2>/dev/null; echo; }; done; }
mark() { for file; do [ -e "$file" ] && echo "@@ $file"; done; }

echo "@@ /begin"
show /proc/cpuinfo /proc/meminfo /proc/self/status
show /sys/devices/system/cpu/cpu*/topology/thread_siblings_list /sys/devices/system/cpu/cpu*/cpufreq/cpuinfo_max_freq
for vendor in $(grep -l -e 0x1ae0 -e 0x10de /sys/bus/pci/devices/*/vendor 2>/dev/null); do
    for name in vendor device subsystem_device class; do show "${vendor%/*}/$name"; done
done
show /sys/class/kfd/kfd/topology/nodes/*/properties
for name in product_name mem_info_vram_total mem_info_vram_used; do show /sys/class/drm/renderD*/device/$name; done
mark /dev/accel[0-9]* /dev/vfio/[0-9]* /etc/cdi/nvidia* /var/run/cdi/nvidia*
mark /usr/bin/nvidia-container-runtime-hook /usr/local/bin/nvidia-container-runtime-hook
mark /dev/kfd && stat -c %g /dev/kfd 2>/dev/null

echo "@@ /commands/nvidia-smi"
"$@" 2>/dev/null
echo "@@ /commands/find"
find /proc/[0-9]*/fd -lname '/dev/accel[0-9]*' -o -lname '/dev/vfio/[0-9]*' 2>/dev/null

echo "@@ /engine"
for socket in "${DOCKER_HOST#unix://}" /var/run/docker.sock "$XDG_RUNTIME_DIR/docker.sock" \
    "$XDG_RUNTIME_DIR/podman/podman.sock" /run/podman/podman.sock; do
    [ -S "$socket" ] || continue
    if [ -w "$socket" ]; then echo "open $socket"; else echo "denied $socket"; fi
done
