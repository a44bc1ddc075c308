# docs/operations.md says how to install and run this chart.

image:
  # Required: where you have pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # A Secret whose key `cluster-secret` has at least 16 random characters. If this is empty, the chart
  # makes one and keeps it. Set it where the chart is rendered with no access to the cluster, as by
  # `helm template` or Argo CD, or each rendering has another secret.
  existingSecret: ""

tls:
  # Turns TLS on: a Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. The
  # certificate must name *.SERVICE.NAMESPACE.svc.CLUSTER_DOMAIN.
  existingSecret: ""
  # permissive, preferred, required or mutual. See docs/tls.md.
  mode: required

clusterDomain: cluster.local

# The longest that your cluster's DNS caches an answer. A pod that returns has a new address, and is
# not counted as ready, so the next is not stopped, until everyone can know that address.
dnsCacheSeconds: 30

# How the replicas of each set, and the nameservers, are kept apart: DoNotSchedule or ScheduleAnyway.
# DoNotSchedule leaves pods pending on nodes that have no such label.
spread:
  zones: ScheduleAnyway
  nodes: DoNotSchedule

# Has the Prometheus Operator scrape the servers. Give it the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}

# For restoring and recovering (docs/backup.md).
maintenance:
  # `nameserver`, or names of sets. Their pods run no server, so `kubectl exec` can work on their volumes.
  groups: []
  # A volume that each of those pods has at /backups, such as {nfs: {server: nas, path: /mq}}.
  backups: {}

nameserver:
  # 1, 3 or 5. They found the cluster, so this cannot be changed later.
  replicas: 3
  # Keeps those with empty volumes from founding a cluster, as after a recovery (docs/backup.md).
  join: false
  # Any of docs/nameserver.md that the chart does not set itself.
  settings:
    log_format: json
  storage:
    size: 2Gi
    className: ""
  resources:
    requests: { cpu: 100m, memory: 256Mi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

broker:
  # Each is a StatefulSet. Retire a set, as docs/operations.md says, before you take it out.
  sets: [broker-a, broker-b]
  # For each set. With one more than min_in_sync, one can be down while sends get SEND_OK.
  replicas: 3
  # That of each set's broker 0: SYNC_MASTER or ASYNC_MASTER.
  role: SYNC_MASTER
  # Any of docs/broker.md that the chart does not set itself.
  settings:
    flush: SYNC_FLUSH
    min_in_sync: 2
    retention: 72h
    auto_create_topics: false
    auto_create_groups: false
    log_format: json
  storage:
    size: 100Gi
    className: ""
  # A memory limit also caps the page cache, from which consumers that are behind are served.
  resources:
    requests: { cpu: "1", memory: 1Gi }
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
