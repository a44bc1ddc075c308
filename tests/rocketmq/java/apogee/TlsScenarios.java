package scenarios;

import static scenarios.Check.equal;
import static scenarios.Check.fails;
import static scenarios.Messages.message;
import static scenarios.Messages.numbered;

import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** TLS on the servers' ordinary ports. */
final class TlsScenarios {
  private TlsScenarios() {}

  static void fill(Suite suite) {
    suite.add("tls/required", TlsScenarios::required);
    suite.add("tls/permissive", TlsScenarios::permissive);
    suite.add("tls/relayed", TlsScenarios::relayed);
    // The client keeps its certificates in settings of the whole process.
    suite.add("tls/mutual", TlsScenarios::mutual).alone();
  }

  /** Starts servers that share one certificate, which an authority of their own has signed. */
  private static Site site(Stage owner, String mode) throws Exception {
    var site = new Site(owner);
    String request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 ";
    for (String command :
        List.of(
            request + "-subj /CN=authority -keyout ca.key -out ca.pem",
            request
                + "-subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key "
                + "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:"
                + site.host)) {
      var openssl =
          new ProcessBuilder(command.split(" "))
              .directory(site.folder.toFile())
              .redirectError(site.folder.resolve("openssl.log").toFile());
      equal("the status of " + command, openssl.start().waitFor(), 0);
    }
    return site.start(
            "--tls-mode=" + mode,
            "--tls-ca=" + site.folder.resolve("ca.pem"),
            "--tls-cert=" + site.folder.resolve("node.pem"),
            "--tls-key=" + site.folder.resolve("node.key"))
        .replicas(1);
  }

  private static void roundTrip(Stage stage) throws Exception {
    String topic = stage.topic();
    stage.send(topic, numbered("m", 4));
    var consumer = stage.consumer(topic);
    stage.listen(consumer, Inbox.failing(1)).take(8);
    stage.awaitCommitted(consumer, topic);
  }

  /** Checks that no server of the site serves a new client. */
  private static void expectShutOut(Stage owner, Site site, boolean tls) throws Exception {
    var config = new NettyClientConfig();
    config.setUseTLS(tls);
    var client = new NettyRemotingClient(config);
    owner.atEnd(client::shutdown);
    client.start();
    for (String address : List.of(site.nameservers, site.brokers.get(0).address)) {
      // A server that lets the client in answers this with 3.
      var request = RemotingCommand.createRequestCommand(29_999, null);
      fails(
          "a request to " + address,
          RemotingException.class,
          () -> {
            var reply = client.invokeSync(address, request, 5000);
            if (reply.getCode() == 16) {
              throw new RemotingException(reply.getRemark());
            }
          });
    }
  }

  private static void required(Stage owner) throws Exception {
    var site = site(owner, "required");
    roundTrip(site.enter(null, true));
    expectShutOut(owner, site, false);
  }

  /** The old master reaches the new one with TLS too. */
  private static void relayed(Stage owner) throws Exception {
    var site = site(owner, "required");
    site.broker().start().ready();
    var stage = site.enter(null, true).withDefaultPeriods();
    String topic = stage.topic();
    var inbox = stage.listen(stage.consumer(topic));
    stage.send(topic, List.of("before"));
    inbox.take(1);
    new Cli(site.nameservers, List.of("--tls-ca", site.folder.resolve("ca.pem").toString()))
        .one("broker", "switch", Site.SET, "--to", 1);
    stage.send(topic, List.of("after"));
    inbox.expectAtLeastOnce(List.of("before", "after"));
  }

  private static void permissive(Stage owner) throws Exception {
    var stage = site(owner, "permissive").enter();
    String topic = stage.topic();
    var producer = new DefaultMQProducer(stage.name("encrypting"));
    producer.setUseTLS(true);
    stage.start(producer).send(message(topic, "encrypted"));
    stage.listen(stage.consumer(topic)).expect(List.of("encrypted"));
  }

  private static void mutual(Stage owner) throws Exception {
    var site = site(owner, "mutual");
    expectShutOut(owner, site, true);
    owner.atEnd(() -> TlsSystemConfig.tlsTestModeEnable = true);
    TlsSystemConfig.tlsTestModeEnable = false;
    TlsSystemConfig.tlsClientAuthServer = true;
    TlsSystemConfig.tlsClientTrustCertPath = site.folder.resolve("ca.pem").toString();
    TlsSystemConfig.tlsClientCertPath = site.folder.resolve("node.pem").toString();
    TlsSystemConfig.tlsClientKeyPath = site.folder.resolve("node.key").toString();
    roundTrip(site.enter(null, true));
  }
}
