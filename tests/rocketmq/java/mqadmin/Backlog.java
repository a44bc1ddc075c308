package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Messages.numbered;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageQueue;

/** A topic with one queue and five messages, of which the stage's group has consumed three. */
record Backlog(
    MessageQueue queue, String topic, String set, List<SendResult> sent, long afterSecond) {
  /** The group is left offline. */
  static Backlog make(Stage stage) throws Exception {
    var queue = stage.queue();
    String topic = queue.getTopic();
    var texts = numbered("m", 5);
    var sent = new ArrayList<>(stage.send(topic, texts.subList(0, 2)));
    long afterSecond = Messages.timeBetween();
    sent.addAll(stage.send(topic, texts.subList(2, 3)));
    var consumer = stage.consumer(topic);
    stage.listen(consumer).take(3);
    stage.awaitCommitted(consumer, topic);
    consumer.shutdown();
    eventually(() -> stage.cluster.queues("%RETRY%" + stage.group));
    sent.addAll(stage.send(topic, texts.subList(3, 5)));
    eventually(() -> equal("the end of the queue", stage.cluster.end(queue), 5));
    return new Backlog(queue, topic, queue.getBrokerName(), sent, afterSecond);
  }

  /** Starts a member of the stage's group, and waits until admin tools can find it. */
  static Inbox online(Stage stage, DefaultMQPushConsumer consumer, String topic) throws Exception {
    var inbox = stage.listen(consumer);
    var queues = stage.cluster.queues(topic);
    stage.cluster.awaitMember(stage.group, consumer.buildMQClientId(), queues);
    eventually(() -> stage.cluster.queues("%RETRY%" + stage.group));
    return inbox;
  }
}
