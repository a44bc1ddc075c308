#!/usr/bin/env bash
# Records the files in samples/ from a real cluster, as is needed when one of their formats changes:
# record.sh FOLDER_WITH_THE_PROGRAMS [PORT]
set -euo pipefail
programs=$(realpath "${1:?usage: record.sh FOLDER_WITH_THE_PROGRAMS [PORT]}")
port=${2:-19876}
cd "$(dirname "$0")"
work=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null || true; wait; rm -r "$work"' EXIT

nameserver=127.0.0.1:$port
apogee() { "$programs/apogee" -n "$nameserver" "$@" >/dev/null; }

# With no cluster yet, these stay in the spool.
printf 'one\ntwo\nthree\n' | apogee send orders --order-key k --outbox "$work/outbox" --timeout 200ms || true

"$programs/apogee-nameserver" --listen "$nameserver" --data-dir "$work/nameserver" 2>/dev/null &
servers+=($!)
"$programs/apogee-broker" --nameservers "$nameserver" --listen "127.0.0.1:$((port + 1))" \
    --name broker-a --data-dir "$work/broker" --segment-size 1MiB 2>"$work/log" &
servers+=($!)
for _ in {1..300}; do
    grep -q 'ready to serve' "$work/log" && break
    sleep 0.1
done

apogee topic create orders --queues 2 --ttl 1h
apogee topic create jobs --queues 1 --keep-until-taken
apogee group create billing --order key --max-retries 1
apogee group create alerts
apogee group bind alerts orders --pattern 'eu.#'
apogee group bind alerts orders --header region=eu
apogee consume jobs --group everyone --broadcast --member m --count 0
printf 'a\nb\nc\n' | apogee send orders --tag eu.paid --key k --order-key k --priority 7
printf 'a\nb\n' | apogee send jobs --ttl 1h
apogee send orders later --delay 1h
apogee send orders never --delay 2h --key cancelled
apogee timer cancel orders --key cancelled --yes
apogee consume orders --group billing --count 2
apogee consume orders --group alerts --count 1
apogee consume jobs --group everyone --member m --count 1
apogee consume jobs --group worker --exclusive --selector 'a IS NULL' --count 1
apogee consume orders --temporary --idle 100ms 2>/dev/null
apogee group reset billing --topic orders --to first --yes
apogee group pause billing
apogee topic grow jobs --queues 2 --force
apogee backup create "$work/backup"
apogee topic purge orders --yes
apogee group delete worker --yes
apogee topic delete jobs --yes
kill "${servers[@]}"
wait

rm -rf samples
mkdir samples
cp -r "$work/backup" "$work/nameserver/catalog.raft" samples
cp "$work"/outbox/*.spool samples/spool
# The rest of the segment is zeros.
head -c 8192 "$work"/broker/log/*.log >samples/segment
