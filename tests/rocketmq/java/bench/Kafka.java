package bench;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's own client. */
final class Kafka implements Driver.Peer {
  private static final String TOPIC = "bench";
  private static final int SOCKET_BYTES = 1 << 20;
  private static final List<TopicPartition> PARTITIONS =
      IntStream.range(0, Job.QUEUES).mapToObj(it -> new TopicPartition(TOPIC, it)).toList();

  private final String address;
  private final KafkaConsumer<byte[], byte[]> consumer;
  private final Map<Boolean, KafkaProducer<byte[], byte[]>> producers = new HashMap<>();

  Kafka(String address) {
    this.address = address;
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address,
            "max.poll.records", 10_000,
            "receive.buffer.bytes", SOCKET_BYTES);
    consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    consumer.assign(PARTITIONS);
  }

  @Override
  public Tally run(Job job) throws Exception {
    return switch (job.kind) {
      case "send" -> send(job);
      case "read" -> read(job);
      default -> throw new IllegalArgumentException("no job " + job.kind);
    };
  }

  /** Tuned for throughput if it batches, and otherwise for latency. */
  private KafkaProducer<byte[], byte[]> newProducer(boolean batches) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers",
            address,
            "batch.size",
            batches ? 256 << 10 : 16 << 10,
            "linger.ms",
            batches ? 5 : 0,
            "send.buffer.bytes",
            SOCKET_BYTES);
    return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
  }

  private Tally send(Job job) throws Exception {
    var producer = producers.computeIfAbsent(job.number("batched", 0) > 0, this::newProducer);
    producer.partitionsFor(TOPIC);
    long before = stored();
    var window = new Semaphore(job.number("in_flight", Integer.MAX_VALUE));
    var tally = new Tally(job.messages);
    for (int next = 0; next < job.messages && !tally.isOver(); next++) {
      window.acquire();
      int number = next;
      long due = job.awaitTurn(tally.started, number);
      producer.send(
          new ProducerRecord<>(TOPIC, Job.body(number)),
          (receipt, failure) -> {
            if (failure == null) {
              tally.acknowledged(number, 1, due);
            } else {
              tally.fail(failure);
            }
            window.release();
          });
    }
    return tally.finish().checkStored(stored() - before);
  }

  private long stored() {
    return consumer.endOffsets(PARTITIONS).values().stream().mapToLong(it -> it).sum();
  }

  private Tally read(Job job) throws Exception {
    consumer.seekToBeginning(PARTITIONS);
    var tally = new Tally(job.messages);
    while (!tally.isOver()) {
      tally.arrived(consumer.poll(Duration.ofSeconds(1)).count());
    }
    return tally.finish();
  }
}
