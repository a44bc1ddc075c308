# Downloads the published clients and compiles the scenarios, both only when something has changed.
# shellcheck shell=bash disable=SC2154

# The processes are short-lived, so they do better without the optimising compiler.
jvm=(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto -XX:-UsePerfData -Xss512k)

# Runs the command from $3 on, unless the file $1 says that it succeeded with the inputs $2.
unless_done() (
    local stamp=$1 inputs=$2
    shift 2
    exec 9>"$stamp.lock"
    flock 9
    if [[ ! -f $stamp || $(<"$stamp") != "$inputs" ]]; then
        rm -f "$stamp"
        "$@"
        echo "$inputs" >"$stamp"
    fi
)

digest() {
    find "$@" -type f -print0 | sort -z | xargs -0 cat | sha256sum
}

download() {
    echo "Downloading $1" >&2
    rm -rf "$cache/jars/$1"
    MAVEN_OPTS="${MAVEN_OPTS:-} ${jvm[*]:1}" mvn -B -q -f "$suite/pom.xml" -P "$1" \
        dependency:copy-dependencies -DincludeScope=runtime "-DoutputDirectory=$cache/jars/$1" >&2
}

# Puts the jars of the profile $1 of pom.xml in $cache/jars/$1.
fetch() {
    mkdir -p "$cache/jars"
    unless_done "$cache/jars/$1.profile" "$(sed -n "\|<id>$1</id>|,\|</profile>|p" "$suite/pom.xml")" download "$1"
}

profile_of() {
    if [[ $1 == mqadmin || $1 == faults ]]; then echo java5; else echo "$1"; fi
}

compile() {
    local client=$1 options=("${jvm[@]:1}")
    shift
    rm -rf "$cache/classes/$client"
    # The exceptions are about the published jars: their manifests name jars that are not shipped.
    find "$@" -name '*.java' -print0 | xargs -0 javac "${options[@]/#/-J}" -encoding UTF-8 -proc:none \
        -Xlint:all,-path,-classfile -Werror -cp "$cache/jars/$(profile_of "$client")/*" -d "$cache/classes/$client"
}

build() {
    local client=$1 sources=("$suite/java/support")
    mkdir -p "$cache/classes"
    case $client in
        go)
            unless_done "$cache/classes/go.done" "$(digest "$suite/go")" \
                go -C "$suite/go" build -buildvcs=false -o "$cache/classes/go" .
            return
            ;;
        java4 | java5) sources+=("$suite/java/"{clients,apogee,"$client"}) ;;
        faults | bench) sources=("$suite/java/$client") ;;
        *) sources+=("$suite/java/$client") ;;
    esac
    fetch "$(profile_of "$client")"
    unless_done "$cache/classes/$client.done" "$(digest "${sources[@]}" "$suite/pom.xml")" \
        compile "$client" "${sources[@]}"
}

# Copies what was built for the client $1 to $2, where another run's build cannot take it away.
take_build() {
    flock "$cache/classes/$1.done.lock" cp -R "$cache/classes/$1" "$2"
}
