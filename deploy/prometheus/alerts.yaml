# Alerts for ApogeeMQ. docs/operations.md says what to do about each.
# All servers of one cluster must be in one job, whose name starts with "apogee".

groups:
  - name: apogee-servers
    rules:
      - alert: ApogeeNotScraped
        expr: absent(up{job=~"apogee.*"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus has no ApogeeMQ server to scrape."

      - alert: ApogeeServerDown
        expr: up{job=~"apogee.*"} == 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # A server that is recovering has no series for its readiness.
      - alert: ApogeeServerNotReady
        expr: up{job=~"apogee.*"} == 1 unless on (job, instance) apogee_ready == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready."

      - alert: ApogeeConnectionsNearLimit
        expr: apogee_connections / apogee_max_connections > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its connections."

      - alert: ApogeeLoginsRefused
        expr: sum by (job) (rate(apogee_logins_refused_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Something keeps failing to log in to {{ $labels.job }}."

      # Also when every nameserver is down, and none can say so.
      - alert: ApogeeNoQuorum
        expr: count by (job) (up{job=~"apogee.*"}) unless on (job) apogee_raft_quorum == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The nameservers of {{ $labels.job }} have no quorum, so no master can be replaced."

      - alert: ApogeeLeaderChangesOften
        expr: max by (job) (increase(apogee_raft_elections_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The nameservers of {{ $labels.job }} keep changing their leader."

  - name: apogee-sets
    rules:
      # A nameserver with no quorum may be out of date, so these three ask only the others.
      - alert: ApogeeSetHasNoMaster
        expr: max by (job, set) (apogee_set_has_master and on (job, instance) apogee_raft_quorum == 1) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.set }} has no master, and takes no sends."

      - alert: ApogeeSetShortOfCopies
        expr: min by (job, set) (apogee_set_copies_short and on (job, instance) apogee_raft_quorum == 1) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.set }} has too few replicas in sync for a send to get SEND_OK."

      - alert: ApogeeReplicaOutOfSync
        expr: |
          min by (job, set) (
            apogee_set_brokers - apogee_set_brokers_in_sync and on (job, instance) apogee_raft_quorum == 1
          ) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }} has {{ $value }} of its replicas down or behind."

      # A rolling restart of three replicas changes it up to three times.
      - alert: ApogeeMasterChangesOften
        expr: max by (job, set) (delta(apogee_set_epoch[30m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.set }} keeps changing its master."

      - alert: ApogeeSendsFallShort
        expr: sum by (job, set, status) (rate(apogee_sends_total{status!="SEND_OK"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Sends to {{ $labels.set }} get {{ $labels.status }}."

      # The other causes are a client's mistake, or part of any change of master.
      - alert: ApogeeSendsRefused
        expr: |
          sum by (job, set, cause) (
            rate(apogee_sends_refused_total{cause=~"DISK_FULL|DAMAGED|UNAVAILABLE|OUTCOME_UNKNOWN"}[2m])
          ) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.set }} refuses sends as {{ $labels.cause }}."

      - alert: ApogeeSendsSlow
        expr: histogram_quantile(0.99, sum by (job, set, le) (rate(apogee_send_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One send in a hundred to {{ $labels.set }} takes over {{ $value | humanizeDuration }}."

  - name: apogee-disks
    rules:
      - alert: ApogeeDiskFull
        expr: apogee_disk_free_bytes <= apogee_disk_reserve_bytes
        labels: { severity: critical }
        annotations:
          summary: "The disk of broker {{ $labels.broker }} of {{ $labels.set }} is full."

      - alert: ApogeeDiskFilling
        expr: |
          predict_linear(apogee_disk_free_bytes[1h], 6 * 3600) < apogee_disk_reserve_bytes
            or apogee_disk_free_bytes < 4 * apogee_disk_reserve_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of broker {{ $labels.broker }} of {{ $labels.set }} is nearly full, or will be within 6 hours."

      - alert: ApogeeDiskStalled
        expr: apogee_disk_wait_seconds > 2
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Broker {{ $labels.broker }} of {{ $labels.set }} has waited {{ $value | humanizeDuration }} for its disk."

      - alert: ApogeeDamageFound
        expr: increase(apogee_damaged_reads_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.broker }} of {{ $labels.set }} has read damaged data."

      - alert: ApogeeDamageNotMended
        expr: apogee_damaged_files + apogee_missing_files > 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "Broker {{ $labels.broker }} of {{ $labels.set }} has files that no peer has replaced."

  - name: apogee-messages
    rules:
      - alert: ApogeeGroupBehind
        expr: max by (job, group, topic) (apogee_group_oldest_waiting_seconds) > 15 * 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} for {{ $labels.group }}."

      - alert: ApogeeMessagesAboutToExpire
        expr: |
          max by (job, group, topic) (
            apogee_group_oldest_waiting_seconds / on (job, instance, set, broker) group_left apogee_effective_retention_seconds
          ) > 0.75
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Messages of {{ $labels.topic }} that {{ $labels.group }} has not read have used {{ $value | humanizePercentage }} of their time."

      # These two sum first, because a series moves to the new master at a failover.
      - alert: ApogeeMessagesExpired
        expr: |
          sum by (job, set, group, topic) (apogee_group_expired)
            > (sum by (job, set, group, topic) (apogee_group_expired offset 15m)
              or 0 * sum by (job, set, group, topic) (apogee_group_expired))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Retention has removed messages of {{ $labels.topic }} that {{ $labels.group }} had not acked."

      - alert: ApogeeDeadLetters
        expr: |
          sum by (job, set, group, topic) (apogee_group_dead)
            > (sum by (job, set, group, topic) (apogee_group_dead offset 15m)
              or 0 * sum by (job, set, group, topic) (apogee_group_dead))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.group }} has new dead letters from {{ $labels.topic }}."

      - alert: ApogeeTransactionUndecided
        expr: max by (job, set) (apogee_transaction_oldest_seconds) > 5 * 60
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A transaction on {{ $labels.set }} has been undecided for {{ $value | humanizeDuration }}."

      - alert: ApogeeTransactionsParked
        expr: max by (job, set) (apogee_transactions_parked) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.set }} has {{ $value }} transactions that only an operator can decide."

      - alert: ApogeeGroupsNotMonitored
        expr: max by (job, set) (apogee_subscriptions_omitted) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} subscriptions on {{ $labels.set }} have no metrics, and so no alerts."
