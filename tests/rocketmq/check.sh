#!/usr/bin/env bash
# Gets the programs that the scenarios need, lints the scenarios, and runs them against both servers.
set -euo pipefail
cd "$(dirname "$0")/../.."
source .ci/tools.sh

# Debian's packages of these three do not work where they are only unpacked.
from_conda javac openjdk=17
from_conda mvn maven
from_conda go go-nocgo
from_debian ip iproute2
from_debian openssl openssl

# The test build has the three programs under other names, and a build of their own would take minutes.
cargo test --workspace --locked --no-run --quiet
built=$(realpath "${CARGO_TARGET_DIR:-target}")
export SCENARIOS_BINARIES=$built/rocketmq/programs
mkdir -p "$SCENARIOS_BINARIES"
for program in apogee apogee-nameserver apogee-broker; do
    ln -sf "$built/debug/tested-$program" "$SCENARIOS_BINARIES/$program"
done

bash tests/rocketmq/run.sh lint
bash tests/rocketmq/run.sh
bash tests/rocketmq/run.sh --against rocketmq
bash tests/rocketmq/migration.sh
