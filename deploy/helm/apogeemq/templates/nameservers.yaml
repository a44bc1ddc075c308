{{- $count := int .Values.nameserver.replicas }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-nameserver" (include "apogeemq.name" .)) }}
{{- if not (has (int .spec.replicas) (list 0 $count)) }}
{{- fail (printf "the cluster has %d nameservers, and nameserver.replicas cannot change that" (int .spec.replicas)) }}
{{- end }}
{{- end }}

{{- $addresses := splitList "," (include "apogeemq.nameservers" .) }}
{{- $peers := list }}
{{- range $index, $address := $addresses }}
{{- $peers = append $peers (printf "%d=%s" (add1 $index) $address) }}
{{- end }}
{{- $own := list }}
{{- range $index := until $count }}
{{- $settings := dict "peers" $peers }}
{{- if and $.Values.nameserver.join (gt $count 1) }}
{{- $_ := set $settings "join" (without $addresses (index $addresses $index)) }}
{{- end }}
{{- $own = append $own $settings }}
{{- end }}
{{- include "apogeemq.servers" (dict "root" . "group" "nameserver" "kind" "nameserver" "ports" (dict "main" 9876 "http" 9879) "firstId" 1 "own" $own) }}
