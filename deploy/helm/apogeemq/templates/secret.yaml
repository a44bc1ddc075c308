{{- if not .Values.auth.existingSecret }}
{{- $name := include "apogeemq.secretName" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "cluster-secret" "" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "apogeemq.labels" . | nindent 4 }}
  annotations:
    # It outlives the release, as the volumes do.
    helm.sh/resource-policy: keep
# Servers with different secrets shut each other out, so a rendering that has made another must fail.
immutable: true
data:
  cluster-secret: {{ $kept | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
