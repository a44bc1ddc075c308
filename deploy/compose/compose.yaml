# Three nameservers and two sets of three brokers, on one machine. docs/operations.md says how to start them.
# What they share is in ../config, and what differs is in each one's command.
name: apogee

x-container: &container
  image: apogeemq
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [cluster-secret]

x-server: &server
  <<: *container
  restart: unless-stopped
  stop_grace_period: 60s
  ulimits:
    nofile: 65536

# Healthy means ready. No server depends on another's health, since they get ready only together.
x-healthcheck: &healthcheck
  interval: 2s
  timeout: 3s
  retries: 3
  start_period: 10m

x-nameserver: &nameserver
  <<: *server
  environment:
    APOGEE_PEERS: 1=ns1:9876,2=ns2:9876,3=ns3:9876
    # Empty, except after a recovery (docs/backup.md).
    APOGEE_JOIN: ${APOGEE_JOIN:-}
    APOGEE_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  configs:
    - { source: nameserver, target: /etc/apogee/nameserver.toml }
  healthcheck:
    <<: *healthcheck
    test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:9879/readyz"]

x-broker: &broker
  <<: *server
  environment:
    APOGEE_NAMESERVERS: &nameservers ns1:9876,ns2:9876,ns3:9876
    APOGEE_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  configs:
    - { source: broker, target: /etc/apogee/broker.toml }
  healthcheck:
    <<: *healthcheck
    test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:10919/readyz"]

services:
  ns1:
    <<: *nameserver
    # The image of every service.
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: apogee-nameserver -c /etc/apogee/nameserver.toml --id 1
    volumes: ["ns1:/var/lib/apogee"]
  ns2:
    <<: *nameserver
    command: apogee-nameserver -c /etc/apogee/nameserver.toml --id 2
    volumes: ["ns2:/var/lib/apogee"]
  ns3:
    <<: *nameserver
    command: apogee-nameserver -c /etc/apogee/nameserver.toml --id 3
    volumes: ["ns3:/var/lib/apogee"]

  broker-a-0:
    <<: *broker
    command: apogee-broker -c /etc/apogee/broker.toml --name broker-a --id 0 --role SYNC_MASTER --advertise broker-a-0:10911
    volumes: ["broker-a-0:/var/lib/apogee"]
  broker-a-1:
    <<: *broker
    command: apogee-broker -c /etc/apogee/broker.toml --name broker-a --id 1 --role SLAVE --advertise broker-a-1:10911
    volumes: ["broker-a-1:/var/lib/apogee"]
  broker-a-2:
    <<: *broker
    command: apogee-broker -c /etc/apogee/broker.toml --name broker-a --id 2 --role SLAVE --advertise broker-a-2:10911
    volumes: ["broker-a-2:/var/lib/apogee"]

  broker-b-0:
    <<: *broker
    command: apogee-broker -c /etc/apogee/broker.toml --name broker-b --id 0 --role SYNC_MASTER --advertise broker-b-0:10911
    volumes: ["broker-b-0:/var/lib/apogee"]
  broker-b-1:
    <<: *broker
    command: apogee-broker -c /etc/apogee/broker.toml --name broker-b --id 1 --role SLAVE --advertise broker-b-1:10911
    volumes: ["broker-b-1:/var/lib/apogee"]
  broker-b-2:
    <<: *broker
    command: apogee-broker -c /etc/apogee/broker.toml --name broker-b --id 2 --role SLAVE --advertise broker-b-2:10911
    volumes: ["broker-b-2:/var/lib/apogee"]

  # docker compose run --rm apogee cluster status
  apogee:
    <<: *container
    profiles: [tools]
    entrypoint: [apogee]
    environment:
      APOGEE_NAMESERVERS: *nameservers
      APOGEE_USER: cluster
      APOGEE_SECRET_FILE: /run/secrets/cluster-secret

# Clients are given the brokers' names, so they have to be on this network too.
networks:
  default: { name: apogee }

configs:
  nameserver: { file: ../config/nameserver.toml }
  broker: { file: ../config/broker.toml }

secrets:
  cluster-secret: { file: secrets/cluster-secret }

volumes:
  ns1:
  ns2:
  ns3:
  broker-a-0:
  broker-a-1:
  broker-a-2:
  broker-b-0:
  broker-b-1:
  broker-b-2:
