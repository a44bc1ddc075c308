package scenarios;

import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.spring.autoconfigure.RocketMQAutoConfiguration;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.Banner;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** A Spring Boot application that is configured by properties and annotations alone. */
record Application(ConfigurableApplicationContext context) {
  /** The body of the scenarios' messages, which the starter converts to JSON and back. */
  public static final class Order {
    public String id;
    public int cents;

    static Order of(String id, int cents) {
      var order = new Order();
      order.id = id;
      order.cents = cents;
      return order;
    }

    @Override
    public String toString() {
      return id + "=" + cents;
    }
  }

  /** Starts one with these beans, whose annotations may use ${topic} and ${group}. */
  static Application start(Stage stage, String topic, Class<?>... beans) {
    return start(stage, topic, Map.of(), beans);
  }

  static synchronized Application start(
      Stage stage, String topic, Map<String, ?> more, Class<?>... beans) {
    var properties =
        new HashMap<String, Object>(
            Map.of(
                "rocketmq.name-server",
                stage.cluster.nameservers,
                "rocketmq.producer.group",
                stage.name("producers"),
                "rocketmq.producer.instance-name",
                stage.name("producer"),
                "rocketmq.producer.send-message-timeout",
                Cluster.TIMEOUT_MS,
                "topic",
                topic,
                "group",
                stage.group,
                "logging.level.root",
                "off"));
    properties.putAll(more);
    if (beans.length == 0) {
      properties.put("rocketmq.pull-consumer.group", stage.group);
      properties.put("rocketmq.pull-consumer.topic", topic);
    }
    var context =
        new SpringApplicationBuilder(RocketMQAutoConfiguration.class)
            .sources(beans)
            .properties(properties)
            .bannerMode(Banner.Mode.OFF)
            .registerShutdownHook(false)
            .run();
    stage.atEnd(context::close);
    return new Application(context);
  }

  RocketMQTemplate template() {
    return context.getBean(RocketMQTemplate.class);
  }
}
