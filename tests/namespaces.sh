# shellcheck shell=bash
# For tests that change the network and the mounts. It needs root, a user namespace or sudo. Source it
# from the repository's root, after .ci/tools.sh.

from_debian ip iproute2

# A command that runs its further arguments in namespaces of their own, which end with them.
isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
if ((EUID != 0)); then
    # Some systems grant a user namespace, and then no rights in it.
    if "${isolate[@]}" --map-root-user ip link add probe type bridge 2>/dev/null; then
        isolate+=(--map-root-user)
    elif command -v sudo >/dev/null; then
        isolate=(sudo "${isolate[@]}")
    else
        fail 'these tests need root, a user namespace or sudo, and there is none of them'
    fi
fi
isolate+=(env "PATH=$PATH" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}" IN_OWN_NAMESPACES=1
    sh -c 'ip link set lo up && exec "$@"' sh)

# Builds the suite $1 of tests/tests, and prints the path of its executable.
build_suite() {
    # With --workspace the features are those of `cargo test --workspace`, whose build is then reused.
    cargo test --workspace --locked --test "$1" --no-run --message-format json-render-diagnostics |
        sed -n 's|.*"executable":"\([^"]*/deps/'"$1"'-[^"]*\)".*|\1|p'
}
