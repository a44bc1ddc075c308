package scenarios;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static scenarios.Check.equal;
import static scenarios.Check.eventually;
import static scenarios.Check.fails;
import static scenarios.Messages.bodies;
import static scenarios.Messages.message;
import static scenarios.Users.signer;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Access keys and signatures, which name ApogeeMQ's users and prove their secrets. */
@SuppressWarnings("deprecation") // A pull consumer shows a refusal directly.
final class AccessScenarios {
  private static final int NO_PERMISSION = 16;

  private AccessScenarios() {}

  static void fill(Suite suite) {
    suite.add("access/least-rights", AccessScenarios::leastRights);
    suite.add("access/beyond-the-rights", AccessScenarios::beyondTheRights);
    suite.add("access/signatures", AccessScenarios::signatures);
  }

  private static void leastRights(Stage owner) throws Exception {
    var users = Users.start(owner);
    String topic = users.stage().topic();
    users.create("shop", "--publish", topic);
    var shop = users.stage().as(signer("shop"));
    eventually(() -> shop.producer().send(message(topic, "single")));
    shop.producer().send(List.of(message(topic, "batch")));
    new Ledger(check -> COMMIT_MESSAGE)
        .producer(shop)
        .sendMessageInTransaction(message(topic, "checked"), UNKNOW);

    var billing = users.stage().as(signer("billing"));
    users.create("billing", "--consume", topic, "--group", billing.group);
    var consumer = billing.consumer(topic);
    billing
        .listen(consumer, Inbox.failing(1))
        .expect(List.of("single", "single", "batch", "batch", "checked", "checked"));
    billing.awaitCommitted(consumer, topic);
  }

  private static void expectDenied(String what, Check.Step step) {
    equal(
        "the code for " + what,
        fails(what, MQBrokerException.class, step).getResponseCode(),
        NO_PERMISSION);
  }

  private static void beyondTheRights(Stage owner) throws Exception {
    var users = Users.start(owner);
    var admin = users.stage();
    var own = admin.queue();
    var other = admin.cluster.queues(admin.topic()).get(0);
    admin.send(other.getTopic(), List.of("private"));
    var shop = admin.as(signer("shop"));
    String topic = own.getTopic();
    users.create("shop", "--publish", topic, "--consume", topic, "--group", shop.name("readers"));
    eventually(() -> shop.producer().send(message(topic, "allowed"), own));
    eventually(
        () ->
            equal(
                "a pull within the rights",
                bodies(shop.reader().pull(own, "*", 0, 1).getMsgFoundList()),
                List.of("allowed")));

    expectDenied("a send", () -> shop.producer().send(message(other.getTopic(), "m"), other));
    expectDenied("a pull", () -> shop.reader().pull(other, "*", 0, 1));
    var stranger = admin.as(signer("shop"));
    users.cli().one("group", "create", stranger.name("readers"));
    eventually(
        () ->
            expectDenied("a pull in another group", () -> stranger.reader().pull(own, "*", 0, 1)));
    var secret = admin.read(other.getTopic(), 1).get(0);
    long handle = secret.getCommitLogOffset();
    // 33 and 36 name a message by its offset alone, whatever topic they claim.
    Map<Integer, Map<String, ?>> requests =
        Map.of(
            15,
            Map.of(
                "consumerGroup", stranger.group, "topic", topic, "queueId", 0, "commitOffset", 1),
            33,
            Map.of("topic", topic, "offset", handle),
            36,
            Map.of(
                "group",
                shop.name("readers"),
                "offset",
                handle,
                "delayLevel",
                1,
                "originTopic",
                topic,
                "maxReconsumeTimes",
                16),
            215,
            Map.of("topic", topic));
    for (var request : requests.entrySet()) {
      var answer =
          answer(users, signer("shop"), Cluster.request(request.getKey(), request.getValue()));
      // A closed connection is the only refusal of a send-back that every client understands.
      if (request.getKey() != 36 || answer != -1) {
        equal("the code for request " + request.getKey(), answer, NO_PERMISSION);
      }
    }

    users.cli().one("user", "revoke", "shop", "--publish", topic);
    eventually(
        () -> expectDenied("a revoked send", () -> shop.producer().send(message(topic, "m"), own)));
  }

  /** The code of the broker's reply to a request, or -1 if there is none. */
  private static int answer(Users users, RPCHook hook, RemotingCommand request) throws Exception {
    var client = new NettyRemotingClient(new NettyClientConfig());
    client.registerRPCHook(hook);
    client.start();
    try {
      String broker = users.site().brokers.get(0).address;
      return client.invokeSync(broker, request, Cluster.TIMEOUT_MS).getCode();
    } catch (RemotingException unanswered) {
      return -1;
    } finally {
      client.shutdown();
    }
  }

  private static int send(Users users, RPCHook hook, MessageQueue queue, String text)
      throws Exception {
    return answer(users, hook, Cluster.sendRequest(queue.getTopic(), text));
  }

  /** A hook that signs a request, and then changes it. */
  private static RPCHook signedThen(Consumer<RemotingCommand> change) {
    return new BeforeRequest(
        request -> {
          signer("ops").doBeforeRequest(null, request);
          change.accept(request);
        });
  }

  private static void signatures(Stage owner) throws Exception {
    var users = Users.start(owner);
    var queue = users.stage().queue();
    var hooks = new HashMap<String, RPCHook>();
    hooks.put("no key", new BeforeRequest(request -> {}));
    hooks.put("an unknown key", signer("nobody"));
    hooks.put("a wrong secret", signer("ops", Users.secret("nobody")));
    hooks.put("no signature", signedThen(request -> request.getExtFields().remove("Signature")));
    hooks.put("a changed field", signedThen(request -> request.addExtField("h", "1")));
    hooks.put("a changed body", signedThen(request -> request.setBody(new byte[] {1})));
    for (var hook : hooks.entrySet()) {
      equal(
          "the code for " + hook.getKey(), send(users, hook.getValue(), queue, "m"), NO_PERMISSION);
    }
    equal("the code for a signed send", send(users, signer("ops"), queue, "signed"), 0);
    equal("what is stored", bodies(users.stage().read(queue.getTopic(), 1)), List.of("signed"));
  }
}
