package bench;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * The clients of the side-by-side benchmark. It takes a job on each line of stdin and answers with
 * a line of JSON, so that one warm JVM serves for all runs against a server.
 */
public final class Driver {
  private Driver() {}

  /** The client library of one kind of server. */
  interface Peer {
    Tally run(Job job) throws Exception;
  }

  /** Takes "rocketmq" or "kafka", and the server's address. Any failure ends the process. */
  public static void main(String[] arguments) {
    try {
      String address = arguments[1];
      Peer peer = arguments[0].equals("kafka") ? new Kafka(address) : new RocketMq(address);
      var jobs = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = jobs.readLine(); line != null; line = jobs.readLine()) {
        System.out.println(peer.run(new Job(line)).toJson());
      }
      System.exit(0);
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }
}
