# Starts a nameserver and two broker sets of either kind, in a network namespace with only loopback.
# shellcheck shell=bash disable=SC2154

binaries=$(realpath -m "${SCENARIOS_BINARIES:-$target/debug}")
log_level=${SCENARIOS_LOG_LEVEL:-info}
# The scenarios rely on these. Level 2 is long enough to tell from level 1, and retries start at level 3.
delay_levels='1s 3s 1s 1s 1s 1s 1s 2s'
# Enough to outlast the 30 s that Go and Spring producers may take to send a heartbeat.
transaction_checks=45

# Replaces this process with a command in a new namespace. RocketMQ's replication port binds every
# interface whatever it is told, and with a namespace each the runs can all have the same ports.
isolate() {
    local as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    SCENARIOS_ISOLATED=1 exec unshare --net "${as_root[@]}" "$@"
}

enter_command() {
    if [[ $(</proc/self/uid_map) == *4294967295* ]]; then
        echo "nsenter --target $$ --net"
    else
        echo "nsenter --target $$ --net --user --preserve-credentials"
    fi
}

# Starts the command from $2 on as the server named $1.
declare -A servers=()
launch() {
    local name=$1
    shift
    mkdir -p "$scratch/$name"
    "$@" >"$scratch/$name/output.log" 2>&1 &
    servers[$name]=$!
}

# Waits until the server named $1 has printed $2.
await_output() {
    local log=$scratch/$1/output.log deadline=$((SECONDS + 180))
    until grep -q -s -F "$2" "$log"; do
        if ! kill -0 "${servers[$1]}" 2>/dev/null || ((SECONDS > deadline)); then
            echo "$1 did not start:" >&2
            tail -n 30 "$log" >&2
            exit 1
        fi
        sleep 0.1
    done
}

prepare_apogee() {
    local program
    for program in apogee apogee-nameserver apogee-broker; do
        if [[ ! -x $binaries/$program ]]; then
            echo "There is no $binaries/$program: run 'cargo build', or set SCENARIOS_BINARIES." >&2
            exit 2
        fi
    done
}

apogee_broker() {
    launch "$1" "$binaries/apogee-broker" --name "$1" --listen "127.0.0.1:$2" \
        --nameservers "$nameservers" --data-dir "$scratch/$1/data" --delay-levels "$delay_levels" \
        --transaction-check-after 1s --transaction-check-interval 1s \
        --transaction-max-checks "$transaction_checks" --log-level "$log_level"
}

start_apogee() {
    launch nameserver "$binaries/apogee-nameserver" --listen "$nameservers" \
        --data-dir "$scratch/nameserver/data" --log-level "$log_level"
    apogee_broker broker-a 10911
    apogee_broker broker-b 10921
    await_output broker-a 'ready to serve'
    await_output broker-b 'ready to serve'
}

prepare_rocketmq() {
    fetch server
}

# Starts the server named $1 from the class $2, with the settings from $3 on.
rocketmq_server() {
    local name=$1 class=$2 home=$scratch/$1
    shift 2
    mkdir -p "$home"
    printf '%s\n' bindAddress=127.0.0.1 "$@" >"$home/server.properties"
    launch "$name" "${jvm[@]}" -Xmx768m -XX:MaxDirectMemorySize=1g -cp "$cache/jars/server/*" \
        --add-opens=java.base/{java.nio,sun.nio.ch,jdk.internal.ref,jdk.internal.misc}=ALL-UNNAMED \
        "-Duser.home=$home" "-Drocketmq.home.dir=$home" "org.apache.rocketmq.$class" -c "$home/server.properties"
}

# It gets the features that ApogeeMQ always has, and no refusals for being slow on a busy machine.
rocketmq_broker() {
    rocketmq_server "$1" broker.BrokerStartup "brokerName=$1" "listenPort=$2" "haListenPort=$(($2 + 1))" \
        brokerIP1=127.0.0.1 brokerIP2=127.0.0.1 "namesrvAddr=$nameservers" \
        "storePathRootDir=$scratch/$1/data" mappedFileSizeCommitLog=134217728 mappedFileSizeConsumeQueue=200000 \
        "messageDelayLevel=$delay_levels" \
        transactionTimeOut=1000 transactionCheckInterval=1000 "transactionCheckMax=$transaction_checks" \
        enablePropertyFilter=true traceTopicEnable=true recallMessageEnable=true \
        brokerFastFailureEnable=false osPageCacheBusyTimeOutMills=30000
}

start_rocketmq() {
    rocketmq_server nameserver namesrv.NamesrvStartup "listenPort=${nameservers##*:}"
    await_output nameserver 'boot success'
    rocketmq_broker broker-a 10911
    rocketmq_broker broker-b 10921
    await_output broker-a 'boot success'
    await_output broker-b 'boot success'
}

start_servers() {
    PATH=$PATH:/usr/sbin:/sbin ip link set lo up
    nameservers=127.0.0.1:9876
    "start_$against"
}
