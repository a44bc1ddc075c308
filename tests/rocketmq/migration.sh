#!/usr/bin/env bash
# Moves stock clients under load from Apache RocketMQ to ApogeeMQ and back, as docs/migration.md says.
set -euo pipefail

suite=$(cd "$(dirname "$0")" && pwd)
target=${CARGO_TARGET_DIR:-$(cd "$suite/../.." && pwd)/target}
cache=$target/rocketmq

# shellcheck source=tests/rocketmq/scripts/build.sh
source "$suite/scripts/build.sh"
# shellcheck source=tests/rocketmq/scripts/servers.sh
source "$suite/scripts/servers.sh"

if (($#)); then
    echo "usage: migration.sh" >&2
    exit 2
fi

# Everything that needs a registry comes before the namespace, which reaches none.
if [[ -z ${SCENARIOS_ISOLATED:-} ]]; then
    profile_of() { echo java5; }
    sources=("$suite/java/migration" "$suite/java/support/Check.java")
    prepare_apogee
    prepare_rocketmq
    fetch java5
    mkdir -p "$cache/classes"
    unless_done "$cache/classes/migration.done" "$(digest "${sources[@]}" "$suite/pom.xml")" \
        compile migration "${sources[@]}"
    isolate bash "$suite/migration.sh"
fi

mkdir -p "$cache/runs"
scratch=$(mktemp -d "$cache/runs/migration-XXXXXX")
clean_up() {
    local status=$?
    { jobs -p | xargs -r kill -KILL || true; wait; } 2>/dev/null
    if ((status == 0)); then
        rm -rf "$scratch"
    else
        rm -rf "$scratch"/*/data
        echo "The logs are in $scratch" >&2
    fi
}
trap clean_up EXIT
unset "${!APOGEE_@}" NAMESRV_ADDR

# A first retry takes level 3, and a second level 4, which is long enough to be waiting at the cut.
delay_levels='1s 5s 2s 30s'
# The undecided transaction must stay open however slow the machine is.
transaction_checks=100000
against=rocketmq
start_servers

new=127.0.0.1:19876
launch new-nameserver "$binaries/apogee-nameserver" --listen "$new" --data-dir "$scratch/new-nameserver/data"
port=20911
for set in broker-a broker-b; do
    launch "new-$set" "$binaries/apogee-broker" --name "$set" --listen "127.0.0.1:$((port += 10))" \
        --nameservers "$new" --data-dir "$scratch/new-$set/data" --delay-levels "$delay_levels"
    await_output "new-$set" 'ready to serve'
done

mkdir -p "$scratch/clients"
SCENARIOS_PATIENCE=${SCENARIOS_PATIENCE:-120} timeout 900 "${jvm[@]}" -Xmx768m "-Duser.home=$scratch/clients" \
    --add-opens=java.base/java.nio=ALL-UNNAMED -cp "$cache/classes/migration:$cache/jars/java5/*" \
    scenarios.Migration "$nameservers" "$new" "$binaries/apogee" "$scratch/clients"
echo "The migration passed in $SECONDS s."
