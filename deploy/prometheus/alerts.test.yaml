# promtool test rules alerts.test.yaml
# Each case lists which of the alerts in question fire at a time, and about what.

rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - eval_time: 4m
        expr: &NotScraped
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeNotScraped"})
        exp_samples: []
      - eval_time: 6m
        expr: *NotScraped
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeNotScraped"}' }

  - name: a restart is no outage, and a longer silence is
    interval: 1m
    input_series:
      - series: up{job="apogee", instance="a0"}
        values: 1 0 0 1 0x10
      - series: up{job="apogee", instance="ns1"}
        values: 1x15
      - series: up{job="other", instance="x"}
        values: 0x15
    promql_expr_test:
      - eval_time: 3m
        expr: &Outage
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeServerDown|ApogeeNotScraped"})
        exp_samples: []
      - eval_time: 8m
        expr: *Outage
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeServerDown", instance="a0"}' }

  - name: one server stays unready, and another never ends its recovery
    interval: 1m
    input_series:
      - series: up{job="apogee", instance="a0"}
        values: 1x15
      - series: up{job="apogee", instance="a1"}
        values: 1x15
      - series: up{job="apogee", instance="a2"}
        values: 1x15
      - series: apogee_ready{job="apogee", instance="a0", set="a", broker="0"}
        values: 1x15
      - series: apogee_ready{job="apogee", instance="a1", set="a", broker="1"}
        values: 0x15
    promql_expr_test:
      - eval_time: 9m
        expr: &ServerNotReady
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeServerNotReady"})
        exp_samples: []
      - eval_time: 11m
        expr: *ServerNotReady
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeServerNotReady", instance="a1"}' }
          - { value: 1, labels: '{alertname="ApogeeServerNotReady", instance="a2"}' }

  - name: connections pile up
    interval: 1m
    input_series:
      - series: apogee_connections{job="apogee", instance="ns1"}
        values: 70x9 90x9
      - series: apogee_max_connections{job="apogee", instance="ns1"}
        values: 100x19
    promql_expr_test:
      - eval_time: 9m
        expr: &ConnectionsNearLimit
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeConnectionsNearLimit"})
        exp_samples: []
      - eval_time: 16m
        expr: *ConnectionsNearLimit
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeConnectionsNearLimit", instance="ns1"}' }

  - name: a slip of the hand, and then a service with an old secret
    interval: 1m
    input_series:
      - series: apogee_logins_refused_total{job="apogee", instance="ns1"}
        values: 0 3x14 4+10x14
    promql_expr_test:
      - eval_time: 12m
        expr: &LoginsRefused
          count without (job, severity, alertstate) (ALERTS{alertstate="firing", alertname="ApogeeLoginsRefused"})
        exp_samples: []
      - eval_time: 28m
        expr: *LoginsRefused
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeLoginsRefused"}' }

  - name: one nameserver is cut off, and then the last that has a quorum goes down
    interval: 1m
    input_series:
      - series: up{job="apogee", instance="ns1"}
        values: 1x10
      - series: up{job="apogee", instance="ns2"}
        values: 1x4 0x5
      - series: apogee_raft_quorum{job="apogee", instance="ns1"}
        values: 0x10
      - series: apogee_raft_quorum{job="apogee", instance="ns2"}
        values: 1x4 stale
    promql_expr_test:
      - eval_time: 4m
        expr: &NoQuorum
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeNoQuorum"})
        exp_samples: []
      - eval_time: 7m
        expr: *NoQuorum
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeNoQuorum"}' }

  - name: a few elections, and then one every minute
    interval: 1m
    input_series:
      - series: apogee_raft_elections_total{job="apogee", instance="ns1"}
        values: 1 2 3x20 4+1x10
    promql_expr_test:
      - eval_time: 15m
        expr: &LeaderChangesOften
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeLeaderChangesOften"})
        exp_samples: []
      - eval_time: 32m
        expr: *LeaderChangesOften
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeLeaderChangesOften"}' }

  - name: a set loses its master, whatever a nameserver that is cut off says
    interval: 1m
    input_series:
      - series: apogee_raft_quorum{job="apogee", instance="ns1"}
        values: 1x10
      - series: apogee_raft_quorum{job="apogee", instance="ns2"}
        values: 0x10
      - series: apogee_set_has_master{job="apogee", instance="ns1", set="a"}
        values: 1 0 1 1 0x5
      - series: apogee_set_has_master{job="apogee", instance="ns2", set="a"}
        values: 1x10
    promql_expr_test:
      - eval_time: 2m
        expr: &SetHasNoMaster
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeSetHasNoMaster"})
        exp_samples: []
      - eval_time: 6m
        expr: *SetHasNoMaster
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeSetHasNoMaster", set="a"}' }

  - name: a set loses one replica, and later another
    interval: 1m
    input_series:
      - series: apogee_raft_quorum{job="apogee", instance="ns1"}
        values: 1x30
      - series: apogee_set_brokers{job="apogee", instance="ns1", set="a"}
        values: 3x30
      - series: apogee_set_brokers_in_sync{job="apogee", instance="ns1", set="a"}
        values: 3 2x19 1x9
      - series: apogee_set_copies_short{job="apogee", instance="ns1", set="a"}
        values: 0x20 1x9
    promql_expr_test:
      - eval_time: 10m
        expr: &ReplicaOutOfSync
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeReplicaOutOfSync|ApogeeSetShortOfCopies"})
        exp_samples: []
      - eval_time: 18m
        expr: *ReplicaOutOfSync
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeReplicaOutOfSync", set="a"}' }
      - eval_time: 23m
        expr: *ReplicaOutOfSync
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeReplicaOutOfSync", set="a"}' }
          - { value: 1, labels: '{alertname="ApogeeSetShortOfCopies", set="a"}' }

  - name: one set is restarted in turn, and another flaps
    interval: 1m
    input_series:
      - series: apogee_set_epoch{job="apogee", instance="ns1", set="a"}
        values: 1x9 2 3 4x20
      - series: apogee_set_epoch{job="apogee", instance="ns1", set="b"}
        values: 1x9 2+1x22
    promql_expr_test:
      - eval_time: 30m
        expr: count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeMasterChangesOften"})
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeMasterChangesOften", set="b"}' }

  - name: one shortfall is let pass, and lasting ones are not
    interval: 1m
    input_series:
      - series: apogee_sends_total{job="apogee", instance="a0", set="a", broker="0", status="SEND_OK"}
        values: 0+100x20
      - series: apogee_sends_total{job="apogee", instance="a0", set="a", broker="0", status="FLUSH_SLAVE_TIMEOUT"}
        values: 0 0 1x8 2+1x9
    promql_expr_test:
      - eval_time: 5m
        expr: &SendsFallShort
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeSendsFallShort"})
        exp_samples: []
      - eval_time: 16m
        expr: *SendsFallShort
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeSendsFallShort", set="a", status="FLUSH_SLAVE_TIMEOUT"}' }

  - name: only refusals that are the broker's fault count
    interval: 1m
    input_series:
      - series: apogee_sends_refused_total{job="apogee", instance="a0", set="a", broker="0", cause="INVALID"}
        values: 0+5x10
      - series: apogee_sends_refused_total{job="apogee", instance="a0", set="a", broker="0", cause="DISK_FULL"}
        values: 0+5x10
    promql_expr_test:
      - eval_time: 6m
        expr: count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeSendsRefused"})
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeSendsRefused", set="a", cause="DISK_FULL"}' }

  - name: one set is quick, and the other slow
    interval: 1m
    input_series:
      - series: apogee_send_seconds_bucket{job="apogee", instance="a0", set="a", broker="0", le="0.1"}
        values: 0+100x20
      - series: apogee_send_seconds_bucket{job="apogee", instance="a0", set="a", broker="0", le="2.5"}
        values: 0+100x20
      - series: apogee_send_seconds_bucket{job="apogee", instance="a0", set="a", broker="0", le="+Inf"}
        values: 0+100x20
      - series: apogee_send_seconds_bucket{job="apogee", instance="b0", set="b", broker="0", le="0.1"}
        values: 0+90x20
      - series: apogee_send_seconds_bucket{job="apogee", instance="b0", set="b", broker="0", le="2.5"}
        values: 0+100x20
      - series: apogee_send_seconds_bucket{job="apogee", instance="b0", set="b", broker="0", le="+Inf"}
        values: 0+100x20
    promql_expr_test:
      - eval_time: 15m
        expr: count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeSendsSlow"})
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeSendsSlow", set="b"}' }

  - name: one disk is steady, and another fills
    interval: 1m
    input_series:
      - series: apogee_disk_free_bytes{job="apogee", instance="a0", set="a", broker="0"}
        values: 5000x60
      - series: apogee_disk_reserve_bytes{job="apogee", instance="a0", set="a", broker="0"}
        values: 100x60
      - series: apogee_disk_free_bytes{job="apogee", instance="a1", set="a", broker="1"}
        values: 5000-100x49 100x10
      - series: apogee_disk_reserve_bytes{job="apogee", instance="a1", set="a", broker="1"}
        values: 100x60
    promql_expr_test:
      - eval_time: 20m
        expr: &DiskFilling
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeDiskFilling|ApogeeDiskFull"})
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDiskFilling", instance="a1", set="a"}' }
      - eval_time: 50m
        expr: *DiskFilling
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDiskFilling", instance="a1", set="a"}' }
          - { value: 1, labels: '{alertname="ApogeeDiskFull", instance="a1", set="a"}' }

  - name: a disk hiccups, and then hangs
    interval: 1m
    input_series:
      - series: apogee_disk_wait_seconds{job="apogee", instance="a0", set="a", broker="0"}
        values: 0 3 0 0 10+60x5
    promql_expr_test:
      - eval_time: 2m
        expr: &DiskStalled
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeDiskStalled"})
        exp_samples: []
      - eval_time: 6m
        expr: *DiskStalled
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDiskStalled", instance="a0", set="a"}' }

  - name: damage is found, and no peer can mend it
    interval: 1m
    input_series:
      - series: apogee_damaged_reads_total{job="apogee", instance="a0", set="a", broker="0"}
        values: 0x4 1x40
      - series: apogee_damaged_files{job="apogee", instance="a0", set="a", broker="0"}
        values: 0x4 1x40
      - series: apogee_missing_files{job="apogee", instance="a0", set="a", broker="0"}
        values: 0x45
    promql_expr_test:
      - eval_time: 4m
        expr: &Damage
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeDamage.*"})
        exp_samples: []
      - eval_time: 6m
        expr: *Damage
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDamageFound", instance="a0", set="a"}' }
      - eval_time: 40m
        expr: *Damage
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDamageFound", instance="a0", set="a"}' }
          - { value: 1, labels: '{alertname="ApogeeDamageNotMended", instance="a0", set="a"}' }

  - name: a group stops reading a topic that is kept for an hour
    interval: 1m
    input_series:
      - series: apogee_group_oldest_waiting_seconds{job="apogee", instance="a0", set="a", broker="0", group="billing", topic="orders"}
        values: 0+60x60
      - series: apogee_group_oldest_waiting_seconds{job="apogee", instance="a0", set="a", broker="0", group="audit", topic="orders"}
        values: 5x60
      - series: apogee_effective_retention_seconds{job="apogee", instance="a0", set="a", broker="0"}
        values: 3600x60
    promql_expr_test:
      - eval_time: 15m
        expr: &GroupBehind
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeGroupBehind|ApogeeMessagesAboutToExpire"})
        exp_samples: []
      - eval_time: 44m
        expr: *GroupBehind
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeGroupBehind", group="billing"}' }
      - eval_time: 52m
        expr: *GroupBehind
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeGroupBehind", group="billing"}' }
          - { value: 1, labels: '{alertname="ApogeeMessagesAboutToExpire", group="billing"}' }
    alert_rule_test:
      - eval_time: 54m
        alertname: ApogeeMessagesAboutToExpire
        exp_alerts:
          - exp_labels: { severity: critical, job: apogee, group: billing, topic: orders }
            exp_annotations:
              summary: Messages of orders that billing has not read have used 90% of their time.

  - name: old losses move with a failover, and only new ones count
    interval: 1m
    input_series:
      - series: apogee_group_expired{job="apogee", instance="a0", set="a", broker="0", group="billing", topic="orders"}
        values: 7x24 stale
      - series: apogee_group_expired{job="apogee", instance="a1", set="a", broker="1", group="billing", topic="orders"}
        values: _x26 7x18 9x10
      - series: apogee_group_dead{job="apogee", instance="a0", set="a", broker="0", group="billing", topic="orders"}
        values: 7x24 stale
      - series: apogee_group_dead{job="apogee", instance="a1", set="a", broker="1", group="billing", topic="orders"}
        values: _x26 7x18 9x10
    promql_expr_test:
      - eval_time: 28m
        expr: &DeadLetters
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeDeadLetters|ApogeeMessagesExpired"})
        exp_samples: []
      - eval_time: 41m
        expr: *DeadLetters
        exp_samples: []
      - eval_time: 48m
        expr: *DeadLetters
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDeadLetters", set="a", group="billing"}' }
          - { value: 1, labels: '{alertname="ApogeeMessagesExpired", set="a", group="billing"}' }

  - name: a new group has dead letters from its start
    interval: 1m
    input_series:
      - series: apogee_group_dead{job="apogee", instance="a0", set="a", broker="0", group="billing", topic="orders"}
        values: _x20 3x10
    promql_expr_test:
      - eval_time: 24m
        expr: count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeDeadLetters"})
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeDeadLetters", set="a", group="billing"}' }

  - name: a transaction is never decided
    interval: 1m
    input_series:
      - series: apogee_transaction_oldest_seconds{job="apogee", instance="a0", set="a", broker="0"}
        values: 0+60x8 0x5
      - series: apogee_transactions_parked{job="apogee", instance="a0", set="a", broker="0"}
        values: 0x8 1x5
    promql_expr_test:
      - eval_time: 4m
        expr: &Transaction
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeTransaction.*"})
        exp_samples: []
      - eval_time: 8m
        expr: *Transaction
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeTransactionUndecided", set="a"}' }
      - eval_time: 11m
        expr: *Transaction
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeTransactionsParked", set="a"}' }

  - name: subscriptions outgrow the cap on series
    interval: 1m
    input_series:
      - series: apogee_subscriptions_omitted{job="apogee", instance="a0", set="a", broker="0"}
        values: 0x19 4x20
    promql_expr_test:
      - eval_time: 19m
        expr: &GroupsNotMonitored
          count without (job, broker, topic, severity, alertstate) (ALERTS{alertstate="firing", alertname=~"ApogeeGroupsNotMonitored"})
        exp_samples: []
      - eval_time: 36m
        expr: *GroupsNotMonitored
        exp_samples:
          - { value: 1, labels: '{alertname="ApogeeGroupsNotMonitored", set="a"}' }
