package scenarios;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;

/** What is different in client 4.9. */
final class Version {
  private Version() {}

  static void fill(Suite suite) {
    suite.add("retry/needs-no-second-poll", RetryScenarios::withoutPolling).only(Server.APOGEE);
  }

  static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(MessageModel.BROADCASTING);
  }

  /**
   * This client's setter changes the codec's bits but not the codec, so only the property works.
   */
  static synchronized DefaultMQProducer compressing(String group, CompressionType codec) {
    System.setProperty(MixAll.MESSAGE_COMPRESS_TYPE, codec.name());
    try {
      return new DefaultMQProducer(group);
    } finally {
      System.clearProperty(MixAll.MESSAGE_COMPRESS_TYPE);
    }
  }
}
