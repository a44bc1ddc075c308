"""ApogeeMQ beside Apache RocketMQ and Apache Kafka. `tests/peers/run.sh` runs it."""
