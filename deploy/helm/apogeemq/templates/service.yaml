# Gives each pod its name. Clients talk to particular servers, so nothing is balanced.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "apogeemq.name" . }}
  labels: {{- include "apogeemq.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Servers get ready only by reaching each other.
  publishNotReadyAddresses: true
  selector: {{- include "apogeemq.selector" . | nindent 4 }}
  ports:
    - { name: nameserver, port: 9876 }
    - { name: broker, port: 10911 }
