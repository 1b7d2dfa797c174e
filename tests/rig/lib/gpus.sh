# Gives the nodes fake GPUs, for the stand-in NVML in tests/gpus. Sourced by inside.sh.
# shellcheck shell=bash disable=SC2154 # Lower-case variables come from the settings file.

# Minor numbers run against the order of PCI addresses, so that taking one for the other shows.
# Each node has its own files, which only ConstrainDevices holds it to.
add_gpus() {
  local minor node
  export RIG_GPUS=$gpus FAKE_GPUS=$dir/gpus LD_LIBRARY_PATH=$dir/gpus/lib
  install -d "$FAKE_GPUS/lib"
  install -d -m 1777 "$FAKE_GPUS/clients"
  cp "$dir/prefix/bin/libnvidia-ml.so.1" "$FAKE_GPUS/lib"
  for ((minor = gpus * nodes - 1; minor >= 0; minor--)); do
    mknod -m 666 "$FAKE_GPUS/nvidia$minor" c 195 "$minor"
    echo "$minor 16384"
  done >"$FAKE_GPUS/devices"
  for ((node = 0; node < nodes; node++)); do
    echo "NodeName=node$((node + 1)) Name=gpu Type=fake File=$FAKE_GPUS/nvidia[$((node * gpus))-$((node * gpus + gpus - 1))]"
    [[ $(in_tree slurmd -V) == *' 2'[01].* ]] || echo "NodeName=node$((node + 1)) Name=shard Count=$((2 * gpus))"
  done >"$dir/gres.conf"
  local shards=",shard:$((2 * gpus))"
  grep -q shard "$dir/gres.conf" || shards=''
  sed -i "s/^NodeName=.*/& Gres=gpu:fake:$gpus$shards/; 1i GresTypes=gpu${shards%:*}" "$dir/slurm.conf"
  [[ $cgroups == none ]] || echo ConstrainDevices=yes >>"$dir/cgroup.conf"
}
