#!/usr/bin/env bash
# Runs ApogeeMQ, Apache RocketMQ and Apache Kafka in turn, and writes the tables and charts of
# docs/performance.md. `--help` lists the flags. It needs Linux, and root, a user namespace or sudo.
set -euo pipefail
cd "$(dirname "$0")/../.."
source .ci/tools.sh

source tests/java.sh
from_conda python3 python
source tests/namespaces.sh

fetch server
fetch kafka
build bench
if [[ -z ${PEERS_BINARIES:-} ]]; then
    cargo build --release --locked --bin apogee --bin apogee-broker --bin apogee-nameserver
fi

# In a namespace, since RocketMQ's replication port binds every interface whatever it is told.
exec "${isolate[@]}" env PYTHONPATH=tests/peers PYTHONDONTWRITEBYTECODE=1 python3 -m compare \
    --binaries "${PEERS_BINARIES:-$target/release}" --java "$cache" --scratch "$target/peers" "$@"
