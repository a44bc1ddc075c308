#!/usr/bin/env bash
# Runs what deploy/ ships on hosts with their own addresses and names, each test in namespaces of its
# own. An argument picks the tests whose names contain it. It needs root, a user namespace or sudo.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tests/deploy/tools.sh
source tests/namespaces.sh

suite=$(build_suite deploy)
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
