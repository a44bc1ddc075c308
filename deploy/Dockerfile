# apogee, apogee-broker and apogee-nameserver in one image. From the repository's root:
#
#     docker build -f deploy/Dockerfile -t apogeemq .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p apogeemq-tools -p apogeemq-broker -p apogeemq-nameserver

FROM debian:bookworm-slim
# curl is for health checks. Debian drops a version once it has a fix for it, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 apogee \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /var/lib/apogee apogee \
    && install -d -o apogee -g apogee /var/lib/apogee
COPY --from=build /src/target/release/apogee /src/target/release/apogee-broker \
    /src/target/release/apogee-nameserver /usr/local/bin/
COPY LICENSE /usr/share/doc/apogeemq/

USER 10001:10001
WORKDIR /var/lib/apogee
# The nameserver and its HTTP listener, and then the broker and its own.
EXPOSE 9876 9879 10911 10919
CMD ["apogee", "--help"]
