#!/usr/bin/env bash
# Shows that the simulation can fail. It builds a copy of the code with `bugs.patch`, whose bugs each
# wait for their name in $BUG, and looks for a seed that fails with one and passes without.
# Arguments pick bugs by name.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly seeds=0..2000 copy=target/bugs/tree
rm -rf "$copy"
mkdir -p "$copy"
git ls-files -z | tar -c --null -T - | tar -x -C "$copy"
git apply --directory "$copy" tests/trial/bugs.patch
cargo build --locked --profile simulation -p apogeemq-trial \
    --manifest-path "$copy/Cargo.toml" --target-dir target/bugs
simulate=target/bugs/simulation/simulate

bugs=("$@")
(($#)) || mapfile -t bugs < <(grep -o 'var("BUG").*"' tests/trial/bugs.patch | cut -d '"' -f 4 | sort -u)
missed=()
for bug in "${bugs[@]}"; do
    found=$(BUG=$bug "$simulate" sweep "$seeds" --max-failures 1 --limit 60 2>/dev/null) || true
    seed=$(sed -n 's/.* failed: \[\([0-9][0-9]*\).*/\1/p' <<<"$found")
    if [[ $seed ]] && "$simulate" replay "$seed" >/dev/null; then
        echo "$bug: $(grep -A 1 "^seed $seed FAILED" <<<"$found" | cut -c 1-120 | tr -d '\n')"
    else
        missed+=("$bug")
        echo "$bug: NOT CAUGHT"
    fi
done
((${#missed[@]} == 0))
