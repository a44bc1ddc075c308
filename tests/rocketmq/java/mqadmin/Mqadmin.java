package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static scenarios.Check.contains;
import static scenarios.Check.that;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin's commands in this process, one at a time, since they print to System.out. */
final class Mqadmin extends MQAdminStartup {
  private static final Pattern STACK_TRACE = Pattern.compile("[a-z]\\.[A-Z]\\w*Exception\\b");

  /** What a command printed, with each run of spaces made one. */
  record Output(String command, String text) {
    Output has(String... parts) {
      contains("the output of " + command, text, parts);
      return this;
    }

    Output lacks(String part) {
      that(
          !text.contains(part),
          "the output of " + command + " has no '" + part + "', but it is: " + text);
      return this;
    }

    /** Checks that some line starts with these cells, and returns all the cells of that line. */
    List<String> row(Object... cells) {
      var start = Stream.of(cells).map(Object::toString).toList();
      return text.lines()
          .map(line -> List.of(line.strip().split(" ")))
          .filter(row -> row.size() >= start.size() && row.subList(0, start.size()).equals(start))
          .findFirst()
          .orElseThrow(
              () ->
                  new AssertionError(
                      "expected a row " + start + " from " + command + ", which printed: " + text));
    }
  }

  private Mqadmin() {}

  /** Runs a command that should succeed. The only sign of a failure is a stack trace. */
  static Output run(String command, Object... options) {
    var output = attempt(command, options);
    that(
        !STACK_TRACE.matcher(output.text).find(),
        command + " succeeds, but it printed: " + output.text);
    return output;
  }

  static Output attempt(String command, Object... options) {
    return execute(Server.NAMESERVERS, null, command, options);
  }

  /** Runs a command on the stage's cluster, as the stage's user. */
  static Output attemptAs(Stage stage, String command, Object... options) {
    return execute(stage.cluster.nameservers, stage.hook, command, options);
  }

  private static synchronized Output execute(
      String nameservers, RPCHook hook, String command, Object... options) {
    var arguments = new ArrayList<>(List.of(command, "-n", nameservers));
    Stream.of(options).forEach(option -> arguments.add(option.toString()));
    var printed = new ByteArrayOutputStream();
    var out = System.out;
    var err = System.err;
    try (var capture = new PrintStream(printed, true, UTF_8)) {
      System.setOut(capture);
      System.setErr(capture);
      // Each call adds every command to this list again, and the first match would be a used one.
      SUB_COMMANDS.clear();
      main0(arguments.toArray(String[]::new), hook);
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    return new Output(
        command,
        printed
            .toString(UTF_8)
            .replaceAll("(?m)^\\s+(at |\\.\\.\\. ).*\\R", "")
            .replaceAll("[ \t]+", " "));
  }
}
