# Gives the nodes fake GPUs, for the stand-in NVML in tests/gpus. Sourced by inside.sh.
# shellcheck shell=bash disable=SC2154 # Lower-case variables come from the settings file.

# Minor numbers run against the order of PCI addresses, so that taking one for the other shows.
add_gpus() {
  local node first last minor shards=$((2 * gpus))
  export RIG_GPUS=$gpus FAKE_GPUS=$dir/gpus LD_LIBRARY_PATH=$dir/gpus/lib
  install -d "$FAKE_GPUS/lib"
  install -d -m 1777 "$FAKE_GPUS/clients"
  cp "$dir/prefix/bin/libnvidia-ml.so.1" "$FAKE_GPUS/lib"
  # Shards came with 22.05.
  [[ $(in_tree slurmd -V) != *' 2'[01].* ]] || shards=''
  for ((node = 1; node <= nodes; node++)); do
    first=$(((node - 1) * gpus)) last=$((node * gpus - 1))
    for ((minor = last; minor >= first; minor--)); do
      mknod -m 666 "$FAKE_GPUS/nvidia$minor" c 195 "$minor"
      echo "$minor 16384" >>"$FAKE_GPUS/devices.node$node"
    done
    echo "NodeName=node$node Name=gpu Type=fake File=$FAKE_GPUS/nvidia[$first-$last]"
    [[ -z $shards ]] || echo "NodeName=node$node Name=shard Count=$shards"
  done >"$dir/gres.conf"
  mv "$FAKE_GPUS/devices.node1" "$FAKE_GPUS/devices"
  sed -i "s/^NodeName=.*/& Gres=gpu:fake:$gpus${shards:+,shard:$shards}/; 1i GresTypes=gpu${shards:+,shard}" "$dir/slurm.conf"
  [[ $cgroups == none ]] || echo ConstrainDevices=yes >>"$dir/cgroup.conf"
}
