#!/usr/bin/env bash
# The processes and the network of a `RealCluster`, which runs a copy of this file in the cluster's
# directory, beside the certificates and kubeconfigs.
#
# Everything but `up` runs in user, mount, PID and network namespaces of the cluster's own, as an
# unprivileged range of users and with no route out, so it can change nothing on the machine.
set -euo pipefail
# The runtime inherits it, and under a strict one a container that is not root cannot start.
umask 022

readonly FIRST_UID=200000 HOSTS=192.0.2 SERVICES=198.51.100.0/24 PODS=198.18
self=$(realpath "$0")
dir=${self%/*}

start() { "${@:2}" </dev/null >>"$1" 2>&1 & }

eventually() {
  local deadline=$((SECONDS + 150))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "timed out waiting for: $*" >&2; return 1; }
    sleep 0.1
  done
}

# Makes the namespaces, and lasts until stdin ends.
up() { # [API-SERVER-FLAG...]
  unshare --user --mount --net --pid --fork true
  chown -R "$FIRST_UID:$FIRST_UID" "$dir"
  # The namespace waits for its users to be mapped, which only a process outside it can do.
  # shellcheck disable=SC2016
  unshare --user --keep-caps --mount --net --pid --fork --kill-child --mount-proc bash -c \
    'until grep -q . /proc/self/gid_map; do sleep 0.05; done; exec setpriv --reuid 0 --regid 0 --clear-groups "$@"' \
    - "$self" init "$@" <&0 &
  local outer=$!
  trap 'kill -KILL "$outer" 2>/dev/null' ERR
  eventually pgrep --parent "$outer"
  for map in uid_map gid_map; do echo "0 $FIRST_UID 65536" >"/proc/$outer/$map"; done
  pgrep --parent "$outer" >"$dir/init.pid"
  wait "$outer"
}

# The first process of the PID namespace: when it ends, the kernel ends all the others.
init() { # [API-SERVER-FLAG...]
  mount -t tmpfs tmpfs /run
  ip link set lo up
  ip link add hosts type bridge
  ip address add "$HOSTS.1/24" dev hosts
  # A bridge otherwise takes the lowest address among its ports, and so changes it as machines join.
  ip link set hosts address 02:00:00:00:00:01 up
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mkdir images
  busybox_image
  start etcd.log etcd --data-dir /run/etcd --unsafe-no-fsync --heartbeat-interval 20 --election-timeout 100
  # No kube-proxy runs beside the API server, so it calls a Service's endpoints directly, as managed ones do.
  start kube-apiserver.log kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$HOSTS.1" \
    --service-cluster-ip-range "$SERVICES" --enable-aggregator-routing --allow-privileged \
    --tls-cert-file serving.crt --tls-private-key-file serving.key --client-ca-file ca.crt \
    --kubelet-client-certificate admin.crt --kubelet-client-key admin.key --kubelet-preferred-address-types InternalIP \
    --service-account-key-file sa.pub --service-account-signing-key-file sa.key --service-account-issuer https://localhost \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction "$@"
  touch started
  read -r _ || true
}

controllers() {
  local common=(--kubeconfig admin.kubeconfig --secure-port 0 --leader-elect=false)
  start kube-controller-manager.log kube-controller-manager "${common[@]}" --flex-volume-plugin-dir /run/flex \
    --use-service-account-credentials --service-account-private-key-file sa.key --root-ca-file ca.crt
  start kube-scheduler.log kube-scheduler "${common[@]}"
}

# Serves plain HTTP on port 5000. Every machine pulls from it, whatever registry an image names.
registry() {
  echo '{version: 0.1, storage: {filesystem: {rootdirectory: /run/registry}}, http: {addr: ":5000"}}' >registry.yaml
  start registry.log docker-registry serve registry.yaml
}

# An OCI archive of busybox that sleeps. It is also the pods' sandbox image.
busybox_image() {
  local work=/run/busybox arch layer config manifest
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  mkdir -p "$work"/root/{bin,tmp} "$work/blobs/sha256"
  cp "$(command -v busybox)" "$work/root/bin/"
  for applet in sh sleep cat wget httpd test touch rm true false; do ln -s busybox "$work/root/bin/$applet"; done
  blob() {
    cat >"$work/blob"
    sum=$(sha256sum "$work/blob" | cut -c1-64)
    mv "$work/blob" "$work/blobs/sha256/$sum"
    echo "\"mediaType\":\"application/vnd.oci.image.$1\",\"digest\":\"sha256:$sum\",\"size\":$(wc -c <"$work/blobs/sha256/$sum")"
  }
  layer=$(tar -C "$work/root" -c bin tmp | blob layer.v1.tar)
  config=$(echo "{\"architecture\":\"$arch\",\"os\":\"linux\",\"config\":{\"Env\":[\"PATH=/bin\"],\"Cmd\":[\"/bin/sleep\",\"2147483647\"]},
    \"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"$(grep -o 'sha256:[0-9a-f]*' <<<"$layer")\"]}}" | blob config.v1+json)
  manifest=$(echo "{\"schemaVersion\":2,\"config\":{$config},\"layers\":[{$layer}]}" | blob manifest.v1+json)
  echo "{\"schemaVersion\":2,\"manifests\":[{$manifest,\"annotations\":{\"io.containerd.image.name\":\"docker.io/local/busybox:1\"}}]}" >"$work/index.json"
  echo '{"imageLayoutVersion":"1.0.0"}' >"$work/oci-layout"
  tar -C "$work" -cf images/busybox.tar oci-layout index.json blobs
}

# Plugs a machine into the bridge, and boots it. NUMBER is from 2 to 254.
machine() { # NAME NUMBER [KUBELET-FLAG...]
  mkdir "$1"
  ip netns add "$1"
  ip link add "host$2" type veth peer name eth0 netns "$1"
  ip link set "host$2" master hosts up
  ip route add "$PODS.$2.0/24" via "$HOSTS.$2"
  start "$1/boot.log" nsenter --net="/run/netns/$1" unshare --mount --uts --ipc "$self" boot "$@"
}

boot() { # NAME NUMBER [KUBELET-FLAG...]
  local home=$dir/$1
  busybox hostname "$1"
  ip link set lo up
  ip address add "$HOSTS.$2/24" dev eth0
  ip link set eth0 up
  ip route add default via "$HOSTS.1"
  echo 1 >/proc/sys/net/ipv4/ip_forward
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
  mount --make-rshared /
  mkdir "$home/cni"
  echo "{\"cniVersion\":\"1.0.0\",\"name\":\"pods\",\"plugins\":[{\"type\":\"bridge\",\"bridge\":\"pods\",\"isDefaultGateway\":true,
    \"ipam\":{\"type\":\"host-local\",\"subnet\":\"$PODS.$2.0/24\"}}]}" >"$home/cni/pods.conflist"
  cat >"$home/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc = {address = "$home/containerd.sock"}
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/local/busybox:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd = {snapshotter = "native"}
cni = {bin_dir = "$(dirname "$(command -v host-local)")", conf_dir = "$home/cni"}
registry = {mirrors = {"*" = {endpoint = ["http://$HOSTS.1:5000"]}}}
TOML
  cat >"$home/kubelet.yaml" <<YAML
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, containerRuntimeEndpoint: "unix://$home/containerd.sock",
 featureGates: {KubeletInUserNamespace: true}, cgroupsPerQOS: false, enforceNodeAllocatable: [], failSwapOn: false,
 localStorageCapacityIsolation: false, evictionHard: {memory.available: 1Mi}, imageGCHighThresholdPercent: 100,
 resolvConf: "", makeIPTablesUtilChains: false, volumePluginDir: /var/lib/volume-plugins,
 authentication: {x509: {clientCAFile: "$dir/ca.crt"}}}
YAML
  start "$home/containerd.log" containerd --config "$home/containerd.toml"
  eventually test -S "$home/containerd.sock"
  for image in images/*.tar; do import "$home/containerd.sock" "$image"; done
  start "$home/kube-proxy.log" kube-proxy --kubeconfig proxy.kubeconfig --proxy-mode nftables --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  # As systemd would, it starts the kubelet again whenever that ends.
  while :; do
    start "$home/kubelet.log" kubelet --config "$home/kubelet.yaml" --kubeconfig "$dir/$1.kubeconfig" --node-ip "$HOSTS.$2" "${@:3}"
    echo $! >"$home/kubelet.pid"
    wait $! || sleep 1
  done
}

import() { ctr --address "$1" --namespace k8s.io images import --no-unpack "$2" >/dev/null; }

# Imports the OCI archive on stdin into every machine, and keeps it for those to come.
load() {
  local image
  image=$(mktemp images/XXXXXX.tar)
  cat >"$image"
  for socket in */containerd.sock; do [[ ! -S $socket ]] || import "$socket" "$image"; done
}

restart_kubelet() { # NAME
  local old
  old=$(<"$1/kubelet.pid")
  kill "$old"
  eventually grep -vqx "$old" "$1/kubelet.pid"
  eventually ip netns exec "$1" busybox wget -qO- http://127.0.0.1:10248/healthz
}

cable() { ip link set "host$1" "$2"; } # NUMBER up|down

# This makes sure that no verb but `up` ever runs as the machine's own root.
read -r _ mapped_to _ </proc/self/uid_map
[[ $1 == up || $mapped_to == "$FIRST_UID" ]] || { echo "$1 runs only inside the cluster's namespaces" >&2; exit 2; }
cd "$dir"
"$@"
