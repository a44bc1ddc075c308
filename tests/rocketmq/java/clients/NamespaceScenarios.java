package scenarios;

import static scenarios.Check.equal;
import static scenarios.Messages.message;

import java.util.HashMap;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

/** Namespaces, which are a prefix that the client puts on names. */
@SuppressWarnings("deprecation") // Client 5 prefers its newer kind, which changes no name.
final class NamespaceScenarios {
  private NamespaceScenarios() {}

  static void fill(Suite suite) {
    suite.add("namespace/keeps-tenants-apart", NamespaceScenarios::tenants);
  }

  private static void tenants(Stage stage) throws Exception {
    String topic = stage.name("topic");
    var inboxes = new HashMap<String, Inbox>();
    for (String tenant : List.of("north", "south")) {
      stage.create(tenant + "%" + topic, stage.cluster.masters.keySet(), 1);
      var producer = new DefaultMQProducer(stage.name("producers"));
      producer.setNamespace(tenant);
      stage.start(producer).send(message(topic, tenant));
      var consumer = new DefaultMQPushConsumer(stage.group);
      consumer.setNamespace(tenant);
      inboxes.put(tenant, stage.listen(stage.prepare(consumer, topic), Inbox.failing(1)));
    }
    for (var entry : inboxes.entrySet()) {
      String tenant = entry.getKey();
      entry.getValue().expect(List.of(tenant, tenant));
      equal("the topic of the retry", entry.getValue().all().get(1).getTopic(), topic);
      equal("the tenant's retries", stage.cluster.size("%RETRY%" + tenant + "%" + stage.group), 1);
    }
  }
}
