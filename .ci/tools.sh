# shellcheck shell=bash
# Gets the programs that the checks need and this machine lacks. They go under target/, which works
# for root and other users alike. Source it from the repository's root.

tools=$PWD/target/ci-tools
PATH=$PATH:/usr/sbin:/sbin:$tools/bin:$tools/usr/bin:$tools/conda/bin:$tools/python/bin

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Unpacks the package $2, with whatever it needs and is not installed, unless there is a program $1.
from_debian() {
    if ! has "$1"; then
        has apt-get || fail "install $1, which Debian has in the package $2"
        mkdir -p "$tools/lists/partial" "$tools/cache/archives/partial"
        local archive apt=(apt-get -qq -o "Dir::State::Lists=$tools/lists" -o "Dir::Cache=$tools/cache"
            -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
        compgen -G "$tools/lists/*Release" >/dev/null || "${apt[@]}" update
        "${apt[@]}" install --download-only --no-install-recommends "$2"
        for archive in "$tools"/cache/archives/*.deb; do
            dpkg -x "$archive" "$tools"
            rm "$archive"
        done
    fi
    local folder
    for folder in "$tools"/{,usr/}lib/*-linux-gnu{,/systemd}; do
        if [[ -d $folder && :${LD_LIBRARY_PATH:-}: != *:$folder:* ]]; then
            export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
        fi
    done
}

# Gets the program $1 as conda-forge's package $2.
from_conda() {
    if ! has "$1"; then
        has micromamba || fail "install $1, or else micromamba, with which this script gets it"
        local verb=create
        [[ -d $tools/conda ]] && verb=install
        micromamba "$verb" --quiet --yes --prefix "$tools/conda" --channel conda-forge "$2"
    fi
}

# Gets the program $1 as conda-forge's package $2 or else, which takes minutes, from the Go package $3.
from_conda_or_go() {
    if has "$1"; then
        return
    elif has micromamba; then
        from_conda "$1" "$2"
    elif has go; then
        # As a dependency, since `go install` refuses a module that excludes versions.
        mkdir -p "$tools/go/$1"
        echo 'module tool' >"$tools/go/$1/go.mod"
        go -C "$tools/go/$1" get "$3"
        go -C "$tools/go/$1" build -buildvcs=false -o "$tools/bin/$1" "${3%@*}"
    else
        fail "install $1, or else micromamba or Go, with which this script gets it"
    fi
}

# Gets the program $1 from the requirement $2.
from_pypi() {
    if ! has "$1"; then
        [[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install --quiet --disable-pip-version-check "$2"
    fi
}
