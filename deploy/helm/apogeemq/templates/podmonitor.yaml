{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "apogeemq.name" . }}
  labels:
    {{- include "apogeemq.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "apogeemq.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings:
        # The alerts and the dashboard take each job whose name starts with "apogee" for a cluster.
        - { targetLabel: job, replacement: "apogee/{{ .Release.Namespace }}/{{ .Release.Name }}" }
        # Unlike its address, a pod's name outlasts a restart.
        - { targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
{{- end }}
