#!/usr/bin/env bash
# Runs a cluster of the real programs under real faults, in namespaces of its own. See docs/testing.md.
set -euo pipefail
cd "$(dirname "$0")/../.."
source .ci/tools.sh

length=100s seed=$RANDOM
while (($#)); do
    case $1:${2:-} in
        --for:?*) length=$2 ;;
        --seed:?*) seed=$2 ;;
        *)
            echo 'usage: run.sh [--for DURATION] [--seed NUMBER]' >&2
            exit 2
            ;;
    esac
    shift 2
done

source tests/java.sh
source tests/namespaces.sh

build faults
executable=$(build_suite faults)

# It runs from copies, so that a build during a long run changes nothing.
mkdir -p "$target/faults"
scratch=$(mktemp -d "$target/faults/$seed-XXXXXX")
# Under sudo, the files are root's.
trap '"${isolate[@]}" rm -rf "$scratch"/{programs,tmp}' EXIT
mkdir -p "$scratch"/{programs/deps,tmp,logs}
cp "$executable" "$scratch/programs/deps/faults"
cp "$(dirname "$executable")"/../tested-apogee-{broker,nameserver} "$scratch/programs"
take_build faults "$scratch/programs/classes"

if ! "${isolate[@]}" env "TMPDIR=$scratch/tmp" "FAULTS_FOR=$length" "FAULTS_SEED=$seed" "FAULTS_LOGS=$scratch/logs" \
    "FAULTS_JAVA=${jvm[*]:1}" "CLASSPATH=$scratch/programs/classes:$cache/jars/java5/*" \
    "$scratch/programs/deps/faults" --ignored --nocapture; then
    fail "seed $seed failed; the history and the logs are in $scratch/logs"
fi
"${isolate[@]}" rm -rf "$scratch"
