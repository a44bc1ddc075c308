# Runs the scenarios, in one process for each client, and adds up their results.
# shellcheck shell=bash disable=SC2154

run_client() {
    local client=$1 home=$scratch/$1
    mkdir -p "$home"
    take_build "$client" "$home/build"
    export SCENARIOS_CLIENT=$client SCENARIOS_SERVER=$against SCENARIOS_NAMESERVERS=$nameservers \
        SCENARIOS_FILTER=$filter SCENARIOS_BINARIES=$binaries SCENARIOS_LOG_LEVEL=$log_level \
        SCENARIOS_COMMON=$common SCENARIOS_STALL_LIBRARY=$scratch/stall_syncs.so
    if [[ $client == go ]]; then
        # The client keeps a broadcasting consumer's offsets in the home folder.
        HOME=$home "$home/build" 2>"$home/errors.log"
    else
        "${jvm[@]}" -Xmx768m -Dfile.encoding=UTF-8 "-Duser.home=$home" --add-opens=java.base/java.nio=ALL-UNNAMED \
            -cp "$home/build:$cache/jars/$(profile_of "$client")/*" scenarios.Main 2>"$home/errors.log"
    fi
}

# A client exits with 0 once it has reported on every scenario.
report_client() {
    if ! run_client "$1" | tee -a "$results"; then
        echo "FAIL $1: the process ended early" | tee -a "$results"
        tail -n 30 "$scratch/$1/errors.log"
    fi
}

run_clients() {
    local client results=$scratch/results passed failed beside=()
    if [[ $against == apogee ]]; then
        cc -shared -fPIC -Wall -Werror "$suite/../src/stall_syncs.c" -o "$scratch/stall_syncs.so"
    fi
    # Go's scenarios mostly wait, so they run beside the others, but not beside mqadmin's, which
    # change whole brokers. RocketMQ would then be too slow for the fixed time-outs of Go's client.
    if [[ " ${clients[*]} " == *" go "* && $against == apogee ]]; then
        report_client go &
        beside=($!)
    fi
    for client in "${clients[@]}"; do
        [[ $client == go && $against == apogee || $client == mqadmin ]] || report_client "$client"
    done
    ((${#beside[@]} == 0)) || wait "${beside[@]}"
    if [[ " ${clients[*]} " == *" mqadmin "* ]]; then report_client mqadmin; fi
    passed=$(grep -c '^ok ' "$results" || true)
    failed=$(grep -c '^FAIL ' "$results" || true)
    echo "Against $against, $passed passed and $failed failed in $SECONDS s."
    if ((passed + failed == 0)); then echo "No scenario that suits this server has '$filter' in its name." >&2; fi
    ((passed > 0 && failed == 0))
}
