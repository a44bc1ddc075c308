package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** A JSON value, read with whichever library the client has. */
record Json(Object value) {
  static Json parse(String text) {
    return new Json(RemotingSerializable.decode(text.getBytes(UTF_8), Map.class));
  }

  Json get(String field) {
    return new Json(((Map<?, ?>) value).get(field));
  }

  List<Json> items() {
    return ((List<?>) value).stream().map(Json::new).toList();
  }

  String text(String field) {
    return get(field).toString();
  }

  List<String> texts(String... fields) {
    return Stream.of(fields).map(this::text).toList();
  }

  @Override
  public String toString() {
    return String.valueOf(value);
  }
}
