# The formatters and linters of the Java and Go sources.
# shellcheck shell=bash disable=SC2154

google_java_format() {
    fetch format
    find "$suite/java" -name '*.java' -print0 | xargs -0 "${jvm[@]}" -Xss4m -cp "$cache/jars/format/*" \
        --add-exports=jdk.compiler/com.sun.tools.javac.{api,code,file,main,parser,tree,util}=ALL-UNNAMED \
        com.google.googlejavaformat.java.Main "$@"
}

format() {
    google_java_format --replace
    gofmt -w "$suite/go"
}

lint() {
    local client
    # Every compilation has javac's warnings on, as errors.
    for client in "${all_clients[@]}" faults bench; do build "$client"; done
    go -C "$suite/go" vet .
    if ! google_java_format --dry-run --set-exit-if-changed || gofmt -l "$suite/go" | grep .; then
        echo "Those files are not formatted: run 'bash tests/rocketmq/run.sh format'." >&2
        exit 1
    fi
}
