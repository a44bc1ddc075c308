# Adds TLS: docker compose -f compose.yaml -f compose.tls.yaml up
# secrets/tls holds ca.crt, tls.key, and a tls.crt that names all nine servers. The folder is mounted
# whole, so that files which are replaced in it take effect.

x-tls: &tls
  environment:
    APOGEE_TLS_CERT: /etc/apogee/tls/tls.crt
    APOGEE_TLS_KEY: /etc/apogee/tls/tls.key
    APOGEE_TLS_CA: /etc/apogee/tls/ca.crt
  volumes: ["./secrets/tls:/etc/apogee/tls:ro"]

services:
  ns1: *tls
  ns2: *tls
  ns3: *tls
  broker-a-0: *tls
  broker-a-1: *tls
  broker-a-2: *tls
  broker-b-0: *tls
  broker-b-1: *tls
  broker-b-2: *tls
  apogee: *tls
