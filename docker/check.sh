#!/usr/bin/env bash
# Build and run the images and the compose file with podman, without an image registry. Requires root.
#
#   docker/check.sh build    # requires the package indexes; further arguments are passed to the build of kndar's image
#   docker/check.sh run      # requires no network; run it in an isolated network namespace
set -euo pipefail
cd "$(dirname "$0")/.."
scratch_directory=${KNDAR_CHECK_DIRECTORY:-/var/tmp/kndar-check}
mkdir -p "$scratch_directory"
export CONTAINERS_CONF=$scratch_directory/containers.conf
export CONTAINERS_STORAGE_CONF=$scratch_directory/storage.conf
# Podman's default ulimits may exceed the hard limits of a sandbox.
file_limit=nofile=$(ulimit -Hn):$(ulimit -Hn)
process_limit=nproc=8192:8192
cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["$file_limit", "$process_limit"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
END
cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "${STORAGE_DRIVER:-overlay}"
graphroot = "$scratch_directory/images"
runroot = "$scratch_directory/run"
END

build_images() {
  if ! podman image exists kndar-base; then
    rm -rf "$scratch_directory/base"  # debootstrap fails on the files of an earlier run
    debootstrap --variant=minbase --include=ca-certificates bookworm "$scratch_directory/base"
    # The base image gets this machine's CA certificates, in case the indexes are behind a proxy.
    cp -r /usr/local/share/ca-certificates "$scratch_directory/base/usr/local/share/"
    chroot "$scratch_directory/base" update-ca-certificates
    micromamba create -y -q --always-copy -p "$scratch_directory/base/opt/python" --relocate-prefix /opt/python \
      -c conda-forge "python=$(cat .python-version)"
    ca_bundle=/etc/ssl/certs/ca-certificates.crt
    tar -C "$scratch_directory/base" -c . | podman import -c "ENV SSL_CERT_FILE=$ca_bundle" -c "ENV PIP_CERT=$ca_bundle" \
      -c "ENV REQUESTS_CA_BUNDLE=$ca_bundle" -c "ENV PATH=/opt/python/bin:/usr/local/bin:/usr/sbin:/usr/bin" - kndar-base
    install -D "$(command -v micromamba)" "$scratch_directory/micromamba/bin/micromamba"
    tar -C "$scratch_directory/micromamba" -c . | podman import - kndar-micromamba
  fi
  build_options=(--network=host --pull=never --ulimit "$file_limit" --ulimit "$process_limit" --build-arg BASE_IMAGE=kndar-base)
  podman build "${build_options[@]}" --build-arg MICROMAMBA_IMAGE=kndar-micromamba -t kndar-minio -f docker/minio.Dockerfile docker
  podman build "${build_options[@]}" "$@" -t kndar-compose -f docker/Dockerfile .
}

run_compose() { docker-compose -f docker/compose.yaml "$@"; }

# expect_output PATTERN ARGUMENT...: `compose run` with the arguments, and fail unless its stdout matches PATTERN.
# Over podman's socket, compose does not report a container's exit status.
expect_output() {
  local pattern=$1
  shift
  run_compose run --rm -T "$@" | tee -a /dev/stderr | grep "$pattern" >/dev/null
}

run_checks() {
  podman system service --time=0 "unix://$scratch_directory/podman.sock" &
  service_pid=$!
  trap 'run_compose down --volumes --timeout 2; kill $service_pid' EXIT
  until [ -S "$scratch_directory/podman.sock" ]; do sleep 0.2; done
  RAY_AUTH_TOKEN=$(openssl rand -hex 32)
  MINIO_PASSWORD=$(openssl rand -hex 16)
  export DOCKER_HOST=unix://$scratch_directory/podman.sock RAY_AUTH_TOKEN MINIO_PASSWORD
  # Without systemd, podman runs no health checks by itself.
  while kill -0 $service_pid 2>/dev/null; do sleep 3; podman healthcheck run kndar-head-1 &>/dev/null || true; done &
  expect_output SUCCEEDED demo
  expect_output SUCCEEDED --no-deps demo kndar submit --address http://head:8265 -- doctor --out s3://kndar/demo
  expect_output '^[0-9]* [0-9]* [0-9]* [0-9]*$' --no-deps bucket python -c '
import s3fs
bucket = s3fs.S3FileSystem()
print(bucket.read_text(bucket.glob("kndar/demo/runs/*/submission*.txt")[0]))'
  echo "The compose demo wrote a submission to MinIO."
  podman run --rm -i --network=none --shm-size=1g kndar-compose python - <docker/offline.py
}

case ${1-} in
  build) build_images "${@:2}" ;;
  run) run_checks ;;
  *) echo "usage: $0 build [BUILD_OPTION...] | run" >&2; exit 2 ;;
esac
