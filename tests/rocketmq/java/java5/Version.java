package scenarios;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** What is new or spelt differently in client 5. */
final class Version {
  private Version() {}

  static void fill(Suite suite) {
    RecallScenarios.fill(suite);
    OptionScenarios.fill(suite);
    suite.add("orderly/broadcasting", OrderScenarios::broadcasting);
  }

  static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(MessageModel.BROADCASTING);
  }

  static DefaultMQProducer compressing(String group, CompressionType codec) {
    var producer = new DefaultMQProducer(group);
    producer.setCompressType(codec);
    return producer;
  }
}
