# Runs the scenarios, in one process for each client, and adds up their results.
# shellcheck shell=bash disable=SC2154

run_client() {
    local client=$1 home=$scratch/$1
    mkdir -p "$home"
    export SCENARIOS_CLIENT=$client SCENARIOS_SERVER=$against SCENARIOS_NAMESERVERS=$nameservers \
        SCENARIOS_FILTER=$filter
    if [[ $client == go ]]; then
        # The client keeps a broadcasting consumer's offsets in the home folder.
        HOME=$home "$cache/go-scenarios" 2>"$home/errors.log"
    else
        "${jvm[@]}" -Xmx768m -Dfile.encoding=UTF-8 "-Duser.home=$home" --add-opens=java.base/java.nio=ALL-UNNAMED \
            -cp "$cache/classes/$client:$cache/jars/$(profile_of "$client")/*" scenarios.Main 2>"$home/errors.log"
    fi
}

run_clients() {
    local client results=$scratch/results passed failed
    for client in "${clients[@]}"; do
        # A client exits with 0 once it has reported on every scenario.
        if ! run_client "$client" | tee -a "$results"; then
            echo "FAIL $client: the process ended early" | tee -a "$results"
            tail -n 30 "$scratch/$client/errors.log"
        fi
    done
    passed=$(grep -c '^ok ' "$results" || true)
    failed=$(grep -c '^FAIL ' "$results" || true)
    echo "Against $against, $passed passed and $failed failed in $SECONDS s."
    if ((passed + failed == 0)); then echo "No scenario that suits this server has '$filter' in its name." >&2; fi
    ((passed > 0 && failed == 0))
}
