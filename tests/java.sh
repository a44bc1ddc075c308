# shellcheck shell=bash
# For tests that run Java programs of tests/rocketmq. It gets a JDK and Maven, sets $target and $cache,
# and defines `fetch` and `build`. Source it from the repository's root, after .ci/tools.sh.

from_conda javac openjdk=17
from_conda mvn maven

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
suite=$PWD/tests/rocketmq cache=$target/rocketmq
source tests/rocketmq/scripts/build.sh
