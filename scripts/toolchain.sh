# Sourced by the scripts that build for other systems.

# Usage: use_toolchain_for TARGET...
# Makes sure that cargo has the standard libraries of these targets, from conda-forge or rustup.
use_toolchain_for() {
    # conda-forge has the standard libraries of all our targets for this version.
    local version=1.94.0 system missing=()
    for system; do
        [[ -d $(rustc --print sysroot)/lib/rustlib/$system ]] || missing+=("$system")
    done
    ((${#missing[@]})) || return 0
    command -v micromamba >/dev/null || { rustup target add "${missing[@]}"; return; }

    local prefix packages=("rust=$version") action=install
    prefix=$(realpath -m "${CARGO_TARGET_DIR:-target}/tools/rust-$version")
    for system in "$(rustc --print host-tuple)" "$@"; do
        [[ -d $prefix/lib/rustlib/$system/lib ]] || packages+=("rust-std-$system=$version")
    done
    [[ -d $prefix ]] || action=create
    ((${#packages[@]} == 1)) ||
        micromamba "$action" --quiet --yes --no-deps --prefix "$prefix" --channel conda-forge "${packages[@]}" >/dev/null
    export PATH=$prefix/bin:$PATH
}
