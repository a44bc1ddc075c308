package scenarios;

import com.alibaba.fastjson2.JSONObject;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Follows docs/migration.md. In the end each group has had each message exactly once. */
public final class Migration {
  private static final List<String> BROKERS = List.of("127.0.0.1:10911", "127.0.0.1:10921");
  private static final long DAY_MS = 86_400_000;

  private final Book book = new Book();
  private final DefaultMQAdminExt admin = new DefaultMQAdminExt(60_000);
  private final String oldCluster;
  private final Apogee apogee;
  private final String importing;
  private Load load;
  private DefaultMQPushConsumer billing;
  private DefaultMQPushConsumer ledger;
  private String half;
  private String farTimer;

  private Migration(String oldCluster, Apogee apogee) {
    this.oldCluster = oldCluster;
    this.apogee = apogee;
    importing = "import rocketmq --from " + oldCluster + " --state state";
  }

  /** The arguments are both clusters' nameservers, the apogee program and a folder. */
  public static void main(String[] arguments) {
    System.setProperty("rocketmq.client.rebalance.waitInterval", "2000");
    int status = 0;
    try {
      var it =
          new Migration(
              arguments[0], new Apogee(arguments[2], arguments[1], Path.of(arguments[3])));
      step("clients run on RocketMQ", it::begin);
      step("messages are copied under load, across kills", it::copy);
      step("the cut-over waits until the clients have stopped", it::stopClients);
      step("the cut-over brings what is in flight, across kills", it::cutOver);
      step("the clients go on with ApogeeMQ, and lose and repeat nothing", it::goOn);
      step("the way back loses and repeats nothing", it::goBack);
    } catch (Throwable problem) {
      problem.printStackTrace();
      status = 1;
    }
    ProcessHandle.current().children().forEach(ProcessHandle::destroyForcibly);
    // The clients leave threads behind that would keep the process alive.
    Runtime.getRuntime().halt(status);
  }

  private static void step(String name, Check.Step step) throws Exception {
    long start = System.nanoTime();
    step.run();
    System.out.printf("ok %s (%d s)%n", name, (System.nanoTime() - start) / 1_000_000_000);
  }

  private void begin() throws Exception {
    admin.setNamesrvAddr(oldCluster);
    admin.start();
    subscribe(Consumers.BILLING, Load.EVENTS, 2);
    subscribe(Consumers.BILLING, Load.ORDERS, 4);
    subscribe(Consumers.LEDGER, Load.ORDERS, 4);
    for (String topic : List.of(Load.ORDERS, Load.EVENTS)) {
      Check.eventually(
          () ->
              Check.equal("brokers", admin.examineTopicRouteInfo(topic).getQueueDatas().size(), 2));
    }
    startClients(oldCluster, 40_000);
    half = load.leaveHalf();
    load.sendTimer(DAY_MS, true);
    // Beyond two days, RocketMQ parks a timer again and again.
    farTimer = load.sendTimer(DAY_MS * 5 / 2, false);
    load.sendBacklog(75);
    awaitProgress();
  }

  /** Without a position, a group would skip what is sent while its first consumer starts. */
  private void subscribe(String name, String topic, int queues) throws Exception {
    var group = new SubscriptionGroupConfig();
    group.setGroupName(name);
    group.setRetryMaxTimes(5);
    for (String broker : BROKERS) {
      admin.createAndUpdateTopicConfig(broker, new TopicConfig(topic, queues, queues));
      admin.createAndUpdateSubscriptionGroupConfig(broker, group);
      for (int queue = 0; queue < queues; queue++) {
        admin.updateConsumeOffset(broker, name, new MessageQueue(topic, null, queue), 0);
      }
    }
  }

  private void copy() throws Exception {
    int kills = 0;
    for (long ms : new long[] {0, 100, 300}) {
      kills += apogee.start(importing + " --messages").killAfter("Copying", ms) ? 1 : 0;
    }
    Check.that(kills > 0, "an import was killed while it ran");
    JSONObject report = apogee.run(importing + " --messages");
    Check.equal("the groups", report.getJSONArray("groups"), List.of("billing", "ledger"));
    var topics = report.getList("topics", JSONObject.class).stream();
    Check.equal(
        "the topics", topics.map(it -> it.get("name")).toList(), List.of("events", "orders"));
    Check.equal("the retry limit", apogee.run("group show billing").get("max_retries"), 5);
    awaitProgress();
    Check.that(apogee.run(importing + " --messages").getLong("messages") > 0, "it catches up");
  }

  /** The consumers stop first, so that they have a backlog and their retries pile up. */
  private void stopClients() throws Exception {
    refuseCutOver("still have consumers in RocketMQ: billing, ledger");
    ledger.shutdown();
    billing.shutdown();
    Check.eventually(() -> refuseCutOver("RocketMQ is still in use"));
    load.stopSending();
    Check.eventually(() -> checkLeftBehind(apogee.run(importing + " --cut-over --dry-run")));
    load.shutDown();
    setPermission(4);
  }

  private void cutOver() throws Exception {
    String command = importing + " --cut-over --quiet-for 2s";
    apogee.start(command).killAfter("Reading", 0);
    apogee.start(command).killAfter("Loading", 20);
    JSONObject report = apogee.run(command);
    System.out.println("   " + report.getJSONObject("cut_over"));
    checkLeftBehind(report);
    Check.equal("the positions", report.getJSONObject("cut_over").get("positions"), 3);
    for (String kind : List.of("delayed", "retries", "dead_letters")) {
      Check.that(report.getJSONObject("cut_over").getLong(kind) > 0, "there were " + kind);
    }
  }

  private void goOn() throws Exception {
    startClients(apogee.nameservers(), 3000);
    awaitProgress();
    drainClients();
    var letters = apogee.run("dlq list billing --limit 1000").getList("messages", JSONObject.class);
    var poison = book.sent.entrySet().stream().filter(it -> Book.isPoison(it.getKey()));
    Check.equal(
        "the dead letters",
        letters.stream().map(it -> it.getString("message_id")).sorted().toList(),
        poison.map(it -> it.getValue().id()).sorted().toList());
    var timers = apogee.run("timer list events").getList("messages", JSONObject.class).stream();
    Check.equal("the timers", timers.map(it -> it.get("message_id")).toList(), List.of(farTimer));
    // Timers and retries have meanwhile fallen due in RocketMQ too, and that is not its being used.
    checkLeftBehind(apogee.run(importing + " --cut-over"));
  }

  private void goBack() throws Exception {
    setPermission(6);
    for (String topic : List.of(Load.ORDERS, Load.EVENTS, "%RETRY%billing")) {
      admin.resetOffsetByTimestamp(topic, Consumers.BILLING, -1, true);
    }
    admin.resetOffsetByTimestamp(Load.ORDERS, Consumers.LEDGER, -1, true);
    startClients(oldCluster, 3000);
    awaitProgress();
    drainClients();
    var check = apogee.start(importing + " --cut-over");
    var kinds = leftBehind(check.finish(1).get(0)).stream().map(it -> it.getString("kind"));
    Check.equal(
        "what a check now finds",
        kinds.collect(Collectors.toCollection(TreeSet::new)),
        Set.of("half_messages", "late_messages", "moved_position"));
  }

  private void startClients(String nameservers, int longestMs) throws Exception {
    billing = Consumers.billing(book, nameservers);
    ledger = Consumers.ledger(book, nameservers);
    load = new Load(book, nameservers, longestMs);
  }

  private void drainClients() throws Exception {
    load.stopSending();
    Check.eventually(book::check);
    load.shutDown();
    billing.shutdown();
    ledger.shutdown();
    book.check();
    System.out.println("   " + book.sent.size() + " messages so far");
  }

  /** Waits until both groups have caught up with what has been sent by now, and gone further. */
  private void awaitProgress() throws Exception {
    int billed = book.billedCount() + 1000;
    var orders = book.sent.values().stream().filter(it -> it.topic().equals(Load.ORDERS));
    long entered = orders.count() + 500;
    Check.eventually(
        () -> {
          Check.equal("the faults", List.copyOf(book.faults), List.of());
          Check.that(book.billedCount() > billed, "billing goes on");
          Check.that(book.enteredCount() > entered, "the ledger goes on");
        });
  }

  private void refuseCutOver(String cause) throws Exception {
    var running = apogee.start(importing + " --cut-over --quiet-for 1s");
    running.finish(1);
    Check.contains("the refusal", running.stderr(), cause);
  }

  private void checkLeftBehind(JSONObject report) {
    var found = leftBehind(report).stream().map(it -> it.get("kind") + " " + it.get("message_ids"));
    Check.equal("what is left behind", found.toList(), List.of("half_messages [\"" + half + "\"]"));
  }

  private static List<JSONObject> leftBehind(JSONObject report) {
    return report.getList("left_behind", JSONObject.class);
  }

  private void setPermission(int bits) throws Exception {
    var change = new Properties();
    change.setProperty("brokerPermission", "" + bits);
    for (String broker : BROKERS) {
      admin.updateBrokerConfig(broker, change);
    }
  }
}
