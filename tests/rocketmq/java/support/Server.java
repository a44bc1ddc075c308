package scenarios;

import java.util.Locale;

/** What the scenarios are run against. */
enum Server {
  APOGEE,
  ROCKETMQ;

  static final Server CURRENT = valueOf(System.getenv("SCENARIOS_SERVER").toUpperCase(Locale.ROOT));
  static final String NAMESERVERS = System.getenv("SCENARIOS_NAMESERVERS");

  boolean isCurrent() {
    return this == CURRENT;
  }
}
