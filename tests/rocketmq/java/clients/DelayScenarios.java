package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.fails;
import static scenarios.Check.near;
import static scenarios.Check.that;
import static scenarios.Messages.bodies;
import static scenarios.Messages.body;
import static scenarios.Messages.message;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Delay levels and timers. The levels are those of scripts/servers.sh. */
final class DelayScenarios {
  /** RocketMQ rounds a due time down to the second. */
  private static final long EARLY_MS = Server.ROCKETMQ.isCurrent() ? 1000 : 0;

  private DelayScenarios() {}

  static void fill(Suite suite) {
    suite.add("delay/levels", DelayScenarios::levels);
    suite.add("delay/timers", DelayScenarios::timers);
    suite.add("delay/level-beats-timer", DelayScenarios::levelBeatsTimer);
    suite.add("delay/past-time", DelayScenarios::pastTime);
    suite.add("delay/bad-timer", DelayScenarios::badTimer);
  }

  /** Client 4.9 has no setters for timers, so its users set the property. */
  static Message timed(String topic, String property, Object value) {
    var timed = message(topic, property);
    MessageAccessor.putProperty(timed, property, value.toString());
    return timed;
  }

  private static void levels(Stage stage) throws Exception {
    String topic = stage.topic();
    var queue = stage.cluster.queues(topic).get(3);
    // A level beyond the last means the last.
    var delays = Map.of(1, 1000, 2, 3000, 99, 2000);
    var ids = new HashMap<String, String>();
    for (int level : delays.keySet()) {
      var delayed = message(topic, Integer.toString(level));
      delayed.setDelayTimeLevel(level);
      ids.put(body(delayed), stage.producer().send(delayed, queue).getMsgId());
    }
    for (var stored : stage.read(topic, 3)) {
      long waited = stored.getStoreTimestamp() - stored.getBornTimestamp();
      that(
          waited >= delays.get(Integer.valueOf(body(stored))),
          "level " + body(stored) + " waits longer than " + waited + " ms");
      equal("the id", stored.getMsgId(), ids.get(body(stored)));
    }
    equal("the messages in the chosen queue", stage.cluster.end(queue), 3);
  }

  private static void timers(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var producer = stage.producer();
    long due = System.currentTimeMillis() + 3000;
    producer.send(timed(topic, "TIMER_DELIVER_MS", due));
    producer.send(timed(topic, "TIMER_DELAY_SEC", 3));
    producer.send(timed(topic, "TIMER_DELAY_MS", 3000));
    var stored = stage.read(topic, 3);
    equal(
        "the bodies",
        bodies(stored),
        List.of("TIMER_DELAY_MS", "TIMER_DELAY_SEC", "TIMER_DELIVER_MS"));
    for (var each : stored) {
      near("the arrival of " + body(each), each.getStoreTimestamp(), due - EARLY_MS);
    }
  }

  private static void levelBeatsTimer(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    var both = timed(topic, "TIMER_DELAY_SEC", 3600);
    both.setDelayTimeLevel(1);
    stage.producer().send(both);
    var stored = stage.read(topic, 1).get(0);
    near("the arrival", stored.getStoreTimestamp(), stored.getBornTimestamp() + 1000);
  }

  private static void pastTime(Stage stage) throws Exception {
    String topic = stage.queue().getTopic();
    stage.producer().send(timed(topic, "TIMER_DELIVER_MS", stage.start - 60_000));
    stage.producer().send(message(topic, "next"));
    equal("the first body", body(stage.read(topic, 2).get(0)), "TIMER_DELIVER_MS");
  }

  private static void badTimer(Stage stage) throws Exception {
    var queue = stage.queue();
    for (Object seconds : List.of("soon", Duration.ofDays(400).toSeconds())) {
      var refusal =
          fails(
              "a timer of " + seconds,
              MQBrokerException.class,
              () ->
                  stage
                      .producer()
                      .send(timed(queue.getTopic(), "TIMER_DELAY_SEC", seconds), queue));
      equal("the code for " + seconds, refusal.getResponseCode(), 13);
    }
  }
}
