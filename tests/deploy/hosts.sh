#!/usr/bin/env bash
# Runs what deploy/ ships on hosts with their own addresses and names, each test in namespaces of its
# own. An argument picks the tests whose names contain it. It needs root, a user namespace or sudo.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/deploy/tools.sh
from_debian ip iproute2

isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
if ((EUID != 0)); then
    # Some systems grant a user namespace, and then no rights in it.
    if "${isolate[@]}" --map-root-user ip link add probe type bridge 2>/dev/null; then
        isolate+=(--map-root-user)
    elif command -v sudo >/dev/null; then
        isolate=(sudo "${isolate[@]}")
    else
        fail 'these tests need root, a user namespace or sudo, and there is none of them'
    fi
fi
isolate+=(env "PATH=$PATH" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" IN_OWN_NAMESPACES=1
    sh -c 'ip link set lo up && exec "$@"' sh)

# With --workspace the features are those of `cargo test --workspace`, whose build is then reused.
suite=$(cargo test --workspace --locked --test deploy --no-run --message-format json-render-diagnostics |
    sed -n 's|.*"executable":"\([^"]*/deps/deploy-[^"]*\)".*|\1|p')
tests=$("$suite" --ignored --list "$@" | sed -n 's/: test$//p')
[[ $tests ]] || fail 'no test matches'

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Runs each test that no other worker has taken.
work() {
    local test began
    for test in $tests; do
        mkdir "$logs/$test" 2>/dev/null || continue
        began=$SECONDS
        if "${isolate[@]}" "$suite" --ignored --exact "$test" &>"$logs/$test/log"; then
            echo "ok in $((SECONDS - began)) s: $test"
            touch "$logs/$test/passed"
        fi
    done
}
work &
work
wait

failed=()
for test in $tests; do
    if [[ ! -e $logs/$test/passed ]]; then
        cat "$logs/$test/log"
        failed+=("$test")
    fi
done
((${#failed[@]} == 0)) || fail "these failed: ${failed[*]}"
