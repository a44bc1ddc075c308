#!/usr/bin/env bash
# Fuzzes parsers with libFuzzer: run.sh SECONDS [PARSER]...
# Each gets that long, and without names all do. It needs a C++ compiler, and no nightly Rust.
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:?usage: run.sh SECONDS [PARSER]...}
shift

out=${CARGO_TARGET_DIR:-$PWD/../../target}/fuzz
host=$(rustc -vV | sed -n 's/^host: //p')
# The product's versions of all that it depends on.
cp ../../Cargo.lock .
coverage=-Cpasses=sancov-module
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    coverage+=" -Cllvm-args=-sanitizer-coverage-$option"
done
# Naming the target keeps the flags from build scripts.
RUSTFLAGS=$coverage cargo build --target "$host" --target-dir "$out"
fuzz=$out/$host/debug/fuzz

(($# > 0)) || mapfile -t all < <(env -u PARSER "$fuzz")
status=0
for parser in "$@" "${all[@]}"; do
    corpus=$out/corpus/$parser
    log=$out/$parser.log
    mkdir -p "$corpus" "failed/$parser"
    if PARSER=$parser CORPUS=$corpus "$fuzz" "$corpus" -max_total_time="$seconds" -max_len=16384 \
        -timeout=10 -artifact_prefix="failed/$parser/" 2>"$log"; then
        printf '%s: %s\n' "$parser" "$(grep DONE "$log")"
    else
        printf '%s FAILED; %s has more:\n' "$parser" "$log"
        grep -A1 -E 'panicked|ERROR|written to' "$log" || true
        status=1
    fi
    rmdir --ignore-fail-on-non-empty "failed/$parser"
done
exit "$status"
