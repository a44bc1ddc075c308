{{/*
The ConfigMap, StatefulSet and budget of servers that stand in for each other: the nameservers, or one set.

  root     the chart's context
  group    "nameserver", or the set's name
  kind     "nameserver" or "broker"
  ports    `main` and `http`
  firstId  the id, and so the ordinal, of the first pod
  own      for each pod in turn, the settings that only it has
*/}}
{{- define "apogeemq.servers" -}}
{{- $root := .root }}
{{- $values := get $root.Values .kind }}
{{- $tls := $root.Values.tls }}
{{- $isIdle := has .group $root.Values.maintenance.groups }}
{{- $backups := and $isIdle $root.Values.maintenance.backups }}
{{- $name := printf "%s-%s" (include "apogeemq.name" $root) .group }}
{{- if gt (len $name) 52 }}
{{- fail (printf "%q is too long for a StatefulSet, which may have 52 characters; shorten the release's or the set's name" $name) }}
{{- end }}
{{- $selector := printf "%s\napp.kubernetes.io/component: %s\napogeemq/group: %q" (include "apogeemq.selector" $root) .kind .group }}

{{- $shared := dict
  "listen" (printf "0.0.0.0:%d" .ports.main)
  "http" (printf "0.0.0.0:%d" .ports.http)
  "data_dir" (printf "/var/lib/apogee/%s" .kind)
  "cluster_secret_file" "/etc/apogee/auth/cluster-secret" }}
{{- if $tls.existingSecret }}
{{- $shared = merge $shared (dict
  "tls_cert" "/etc/apogee/tls/tls.crt"
  "tls_key" "/etc/apogee/tls/tls.key"
  "tls_ca" "/etc/apogee/tls/ca.crt"
  "tls_mode" $tls.mode) }}
{{- end }}
{{- $files := dict }}
{{- range $index, $own := .own }}
{{- $id := add $index $.firstId }}
{{- $pod := printf "%s-%d" $name $id }}
{{- $address := printf "%s.%s:%d" $pod (include "apogeemq.domain" $root) $.ports.main }}
{{- $settings := merge (dict "id" $id "advertise" $address) $own $shared }}
{{- range $key, $value := $values.settings }}
{{- if hasKey $settings $key }}
{{- fail (printf "%s.settings.%s is set by the chart itself" $.kind $key) }}
{{- end }}
{{- $_ := set $settings $key $value }}
{{- end }}
{{- $lines := list }}
{{- range $key, $value := $settings }}
{{- /* JSON writes these values as TOML does, where toToml would turn Helm's 2 into 2.0. */}}
{{- $lines = append $lines (printf "%s = %s\n" $key (toJson $value)) }}
{{- end }}
{{- $_ := set $files (printf "%s.toml" $pod) (join "" $lines) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "apogeemq.labels" $root | nindent 4 }}
data: {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "apogeemq.labels" $root | nindent 4 }}
spec:
  serviceName: {{ include "apogeemq.name" $root }}
  replicas: {{ len .own }}
  {{- with .firstId }}
  ordinals:
    start: {{ . }}
  {{- end }}
  # The first pod may not get ready without the others, so they must not wait for it.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    # Without this, a pod that is deleted during an update may return as it was before.
    rollingUpdate: { partition: 0 }
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        # Of the first pod's file, so that changed settings restart the pods and an added replica does not.
        checksum/settings: {{ get $files (printf "%s-%d.toml" $name .firstId) | sha256sum | quote }}
        {{- with $values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ ternary 1 60 $isIdle }}
      automountServiceAccountToken: false
      # For a Service named apogee, they would be variables that look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        {{- range $key, $rule := dict "topology.kubernetes.io/zone" $root.Values.spread.zones "kubernetes.io/hostname" $root.Values.spread.nodes }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $rule }}
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      {{- with $root.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ .kind }}
          {{- with $root.Values.image }}
          image: "{{ required "set image.repository to where you have pushed the image of deploy/Dockerfile" .repository }}:{{ .tag | default $root.Chart.AppVersion }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          {{- if $isIdle }}
          command: [sleep, infinity]
          {{- else }}
          command: [apogee-{{ .kind }}, -c, "/etc/apogee/config/$(POD_NAME).toml"]
          {{- end }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            {{- if eq .kind "nameserver" }}
            # For `kubectl exec POD -- apogee ...`.
            - { name: APOGEE_NAMESERVERS, value: {{ include "apogeemq.nameservers" $root | quote }} }
            - { name: APOGEE_USER, value: cluster }
            - { name: APOGEE_SECRET_FILE, value: {{ $shared.cluster_secret_file }} }
            {{- if $tls.existingSecret }}
            - { name: APOGEE_TLS_CA, value: {{ $shared.tls_ca }} }
            - { name: APOGEE_TLS_CERT, value: {{ $shared.tls_cert }} }
            - { name: APOGEE_TLS_KEY, value: {{ $shared.tls_key }} }
            {{- end }}
            {{- end }}
          ports:
            - { name: {{ .kind }}, containerPort: {{ .ports.main }} }
            - { name: http, containerPort: {{ .ports.http }} }
          {{- if not $isIdle }}
          # It answers during recovery and depends on no peer, so it needs no startup probe.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The delay is here and not in minReadySeconds, of which a disruption budget takes no notice.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            initialDelaySeconds: {{ add $root.Values.dnsCacheSeconds 5 }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          {{- end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/apogee }
            - { name: config, mountPath: /etc/apogee/config, readOnly: true }
            - { name: auth, mountPath: /etc/apogee/auth, readOnly: true }
            {{- if $tls.existingSecret }}
            - { name: tls, mountPath: /etc/apogee/tls, readOnly: true }
            {{- end }}
            {{- if $backups }}
            - { name: backups, mountPath: /backups, readOnly: true }
            {{- end }}
      volumes:
        {{- with $backups }}
        - {{ merge (dict "name" "backups") . | toJson }}
        {{- end }}
        - name: config
          configMap: { name: {{ $name }} }
        - name: auth
          secret: { secretName: {{ include "apogeemq.secretName" $root | quote }}, defaultMode: 288 } # 0440
        {{- if $tls.existingSecret }}
        - name: tls
          secret: { secretName: {{ $tls.existingSecret | quote }}, defaultMode: 288 }
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ $values.storage.size | quote }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "apogeemq.labels" $root | nindent 4 }}
spec:
  maxUnavailable: 1
  # Otherwise a cluster that has never been ready would keep its nodes from being drained for good.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
