{{- $broker := .Values.broker }}
{{- $needed := int (dig "min_in_sync" 2 $broker.settings) }}
{{- if and (eq $broker.role "SYNC_MASTER") (lt (int $broker.replicas) $needed) }}
{{- fail (printf "no send could get SEND_OK: broker.settings.min_in_sync is %d, but broker.replicas is %d" $needed (int $broker.replicas)) }}
{{- end }}
{{- range .Values.maintenance.groups }}
{{- if not (has . (append $broker.sets "nameserver")) }}
{{- fail (printf "maintenance.groups has %q, which is neither nameserver nor one of broker.sets" .) }}
{{- end }}
{{- end }}

{{- $nameservers := splitList "," (include "apogeemq.nameservers" .) }}
{{- range $set := $broker.sets }}
{{- $own := list }}
{{- range $id := until (int $broker.replicas) }}
{{- $own = append $own (dict "name" $set "role" (ternary $broker.role "SLAVE" (eq $id 0)) "nameservers" $nameservers) }}
{{- end }}
{{- include "apogeemq.servers" (dict "root" $ "group" $set "kind" "broker" "ports" (dict "main" 10911 "http" 10919) "firstId" 0 "own" $own) }}
{{- end }}
