#!/usr/bin/env bash
# Installs the last commit as a user would, from a git URL, and has it do the main job: first the
# three programs, then a project outside the checkout that depends on the SDK.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
url=file://$checkout
commit=$(git -C "$checkout" rev-parse HEAD)
scratch=$(mktemp -d)
unset "${!APOGEE_@}" NAMESRV_ADDR

# The debug profile and the checkout's target folder let Cargo reuse dependencies that it has built.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}

clean_up() {
    local status=$?
    jobs -p | xargs -r kill -KILL 2>/dev/null || true
    wait 2>/dev/null
    if ((status != 0)); then tail -n 30 "$scratch"/*.log >&2 || true; fi
    rm -rf "$scratch"
}
trap clean_up EXIT
export XDG_CONFIG_HOME=$scratch/config

# Waits until the file $1 has a line that matches $2, and prints it.
await_line() {
    for _ in {1..600}; do
        grep -s -m 1 -e "$2" "$1" && return
        sleep 0.1
    done
    echo "no line of $1 matches '$2'" >&2
    return 1
}

# Sends a file to the cluster at $1, reads it back, and expects no lag.
pipe_through() {
    seq 20000 >input
    apogee -n "$1" send lines <input
    timeout 120 apogee -n "$1" consume lines --group readers --count 20000 | sort -n | cmp - input
    apogee -n "$1" lag --group readers --max 0
}

cd "$scratch"
cargo install --locked --debug --root "$scratch" --git "$url" --rev "$commit" \
    apogeemq-tools apogeemq-broker apogeemq-nameserver
PATH=$scratch/bin:$PATH

echo '-- apogee dev'
apogee dev --listen 127.0.0.1:0 --json >dev.json 2>dev.log &
dev=$!
pipe_through "$(await_line dev.json nameserver | sed 's/.*"nameserver":"\([^"]*\)".*/\1/')"
kill -TERM "$dev"
wait "$dev"

echo '-- apogee-nameserver and apogee-broker'
apogee-nameserver --listen 127.0.0.1:0 --data-dir nameserver 2>nameserver.log &
nameserver=$(await_line nameserver.log listening | sed 's/.*address=\([^ ]*\).*/\1/')
apogee-broker --nameservers "$nameserver" --name broker-a --id 0 --listen 127.0.0.1:0 \
    --data-dir broker 2>broker.log &
await_line broker.log 'ready to serve'
pipe_through "$nameserver"

echo '-- the SDK as a git dependency'
mkdir -p app/src
cp "$checkout/tests/install/app.rs" app/src/main.rs
# The checkout's versions, so that a release of some dependency cannot fail this check.
cp "$checkout/Cargo.lock" app/
cat >app/Cargo.toml <<MANIFEST
[package]
name = "install-check"
edition = "2024"

[dependencies]
apogeemq-client = { git = "$url", rev = "$commit" }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }

[profile.dev]
debug = false
MANIFEST
timeout 900 cargo run --manifest-path app/Cargo.toml -- "$nameserver"
apogee -n "$nameserver" lag --group billing --max 0

echo '-- the embedded broker resolves as a git dependency'
# To build it would compile both servers once more.
cargo add --manifest-path app/Cargo.toml --dev apogeemq-embedded --git "$url" --rev "$commit"
cargo tree --manifest-path app/Cargo.toml --invert apogeemq-broker --depth 1

echo 'The installed programs and the SDK both work.'
