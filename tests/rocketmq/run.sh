#!/usr/bin/env bash
# Runs scenarios on RocketMQ's published clients, against ApogeeMQ or Apache RocketMQ. See README.md.
set -euo pipefail

suite=$(cd "$(dirname "$0")" && pwd)
target=${CARGO_TARGET_DIR:-$(cd "$suite/../.." && pwd)/target}
cache=$target/rocketmq
all_clients=(java5 java4 spring go mqadmin)

# shellcheck source=tests/rocketmq/scripts/build.sh
source "$suite/scripts/build.sh"
# shellcheck source=tests/rocketmq/scripts/lint.sh
source "$suite/scripts/lint.sh"
# shellcheck source=tests/rocketmq/scripts/servers.sh
source "$suite/scripts/servers.sh"
# shellcheck source=tests/rocketmq/scripts/clients.sh
source "$suite/scripts/clients.sh"

refuse() {
    cat >&2 <<END
$1
usage: run.sh [--against apogee|rocketmq] [--nameservers ADDRESS] [--client NAME]... [--common] [FILTER]
       run.sh serve [--against apogee|rocketmq]
       run.sh lint | format
clients: ${all_clients[*]}
END
    exit 2
}

arguments=("$@")
mode=run against=apogee nameservers='' filter='' common='' clients=()
case ${1:-} in serve | lint | format) mode=$1 && shift ;; esac
while (($#)); do
    case $1 in
        --against | --nameservers | --client)
            (($# > 1)) || refuse "$1 needs a value"
            case $1 in
                --against) against=$2 ;;
                --nameservers) nameservers=$2 ;;
                --client) clients+=("$2") ;;
            esac
            shift
            ;;
        --common) common=1 ;;
        -*) refuse "unknown flag $1" ;;
        *)
            [[ -z $filter ]] || refuse "there can be only one filter, not '$filter' and '$1'"
            filter=$1
            ;;
    esac
    shift
done
[[ $against == apogee || $against == rocketmq ]] || refuse "unknown server '$against'"
((${#clients[@]})) || clients=("${all_clients[@]}")
for client in "${clients[@]}"; do
    [[ " ${all_clients[*]} " == *" $client "* ]] || refuse "unknown client '$client'"
done

case $mode in
    lint) lint; exit ;;
    format) format; exit ;;
    serve) clients=() ;;
esac

# Everything that needs a registry comes before the namespace, which reaches none.
if [[ -z ${SCENARIOS_ISOLATED:-} ]]; then
    for client in "${clients[@]}"; do build "$client"; done
    if [[ -z $nameservers ]]; then
        "prepare_$against"
        isolate bash "$suite/run.sh" "${arguments[@]}"
    fi
fi

mkdir -p "$cache/runs"
scratch=$(mktemp -d "$cache/runs/$against-XXXXXX")
clean_up() {
    local status=$? server
    for server in "${servers[@]}"; do
        { kill -KILL "$server" && wait "$server"; } 2>/dev/null || true
    done
    if ((status == 0)); then
        rm -rf "$scratch"
    else
        find "$scratch" \( -name data -o -name build \) -prune -exec rm -rf {} +
        echo "The logs are in $scratch" >&2
    fi
}
trap clean_up EXIT

unset "${!APOGEE_@}" NAMESRV_ADDR
if [[ -z $nameservers ]]; then start_servers; fi
if [[ $mode == serve ]]; then
    trap 'exit 0' INT TERM
    echo "Serving until stopped, with logs in $scratch. To run scenarios here:"
    echo "  $(enter_command) bash $suite/run.sh --against $against --nameservers $nameservers"
    wait
else
    run_clients
fi
