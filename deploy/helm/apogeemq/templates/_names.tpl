{{/* The name of the Service, and the start of every other name. */}}
{{- define "apogeemq.name" -}}
{{ .Release.Name }}
{{- end }}

{{/* What follows a pod's name in its address. */}}
{{- define "apogeemq.domain" -}}
{{ include "apogeemq.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "apogeemq.secretName" -}}
{{ .Values.auth.existingSecret | default (printf "%s-cluster-secret" (include "apogeemq.name" .)) }}
{{- end }}

{{/* Every nameserver's address, with commas between them. */}}
{{- define "apogeemq.nameservers" -}}
{{- range $index := until (int .Values.nameserver.replicas) -}}
{{ if $index }},{{ end }}{{ include "apogeemq.name" $ }}-nameserver-{{ add1 $index }}.{{ include "apogeemq.domain" $ }}:9876
{{- end -}}
{{- end }}

{{- define "apogeemq.selector" -}}
app.kubernetes.io/name: apogeemq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "apogeemq.labels" -}}
{{ include "apogeemq.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}
