#!/bin/sh
# Puts k3sprio in a Python environment of its own, and hands over to it.
set -eu
umask 022
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd -P)
home=/opt/k3sprio
program=/usr/local/bin/k3sprio
lock=$here/requirements/install.txt
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PIP_USER=0
unset PYTHONPATH PYTHONHOME

usage() {
    cat <<'END'
sudo ./install.sh [FLAGS]       install or upgrade; FLAGS go to `k3sprio install`, such as
                                --dry-run, --yes, --no-restart, --swap file:8Gi
./install.sh --demo [FLAGS]     run `k3sprio demo`; needs no root and no cluster
./install.sh --bundle ARCH [PYTHON]
                                pack an offline installer for x86_64 or arm64, and for the
                                node's Python version, such as 3.10 (default: this machine's)

Set PYTHON to choose the interpreter. docs/install.md has the rest.
END
}

say() { printf 'install.sh: %s\n' "$*" >&2; }
die() { say "$@" && exit 1; }

# A Raspberry Pi may run a 32-bit system on a 64-bit kernel, so uname alone would not tell.
require_platform() {
    case $(uname -m)/$(getconf LONG_BIT) in
    x86_64/64 | aarch64/64) ;;
    arm*/32 | aarch64/32)
        die "This is a 32-bit ARM system, for which k3sprio's libraries are not built." \
            "Install a 64-bit OS, which a Raspberry Pi 3 or later can run. Nothing was changed." ;;
    *) die "k3sprio runs on 64-bit x86 and ARM, and this is $(getconf LONG_BIT)-bit $(uname -m)." ;;
    esac
}

require_writable() {
    for path; do
        nearest=$path
        while [ ! -e "$nearest" ]; do nearest=$(dirname "$nearest"); done
        [ -w "$nearest" ] || die "k3sprio has to write in $path, but $nearest is read-only." \
            "Make it writable, or install into the image: see docs/install.md. Nothing was changed."
    done
}

find_python() {
    for python in ${PYTHON:+"$PYTHON"} $candidates; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
    done
    advice="Install it"
    ! command -v zypper >/dev/null || advice="Run \`sudo zypper install python311\`"
    ! command -v dnf >/dev/null || advice="Run \`sudo dnf install python3.12\`"
    die "k3sprio needs Python 3.10 or newer, which can stand beside an older one." \
        "$advice, or name it: sudo PYTHON=/path/to/python $0"
}

# Without python3-venv, Debian's Python has no pip to give. But pip also runs from its wheel.
find_pip() {
    "$python" -c 'import ensurepip' 2>/dev/null && "$1/bin/python" -m ensurepip >/dev/null && return
    for pip_wheel in "$here"/wheels/pip-*.whl /usr/share/python-wheels/pip-*.whl; do
        [ -f "$pip_wheel" ] && return
    done
    (cd "$scratch" && apt-get download python3-pip-whl && dpkg-deb -x ./*.deb .) >/dev/null 2>&1 ||
        die "This Python has no pip. On Debian or Ubuntu: apt-get update && apt-get install python3-venv"
    for pip_wheel in "$scratch"/usr/share/python-wheels/pip-*.whl; do :; done
}

make_environment() {
    "$python" -m venv --clear --without-pip "$1" >&2 || die "Could not make the environment $1."
    find_pip "$1"
}

pip_in() {
    interpreter=$1/bin/python
    shift
    PYTHONPATH=$pip_wheel "$interpreter" -m pip --quiet "$@" >&2
}

# Wheels only: building a library would run code that no hash covers.
pip_locked() { pip_in "$@" --require-hashes --no-deps --only-binary :all:; }

pip_failed() {
    die "pip could not get the locked libraries for Python $(python_version); its reason is above." \
        "With no network here, make an offline installer elsewhere: see --help." \
        "If this Python is newer than k3sprio, name an older one with PYTHON."
}

# Builds k3sprio's wheel in $2, with the locked backend, which stays out of the environment $1.
build_wheel() {
    pip_locked "$1" install --target "$backend" -r "$here/requirements/build.txt" || pip_failed
    (cd "$here" && HATCH_QUIET=1 PYTHONPATH=$backend "$1/bin/python" -m hatchling build -t wheel -d "$2") ||
        die "Could not build k3sprio from $here."
}

# Sets `env` to a ready environment under $1. It is named after what is in it, so an upgrade is
# built beside the running version, and a second run finds its work done.
prepare() {
    digest=$(cd "$here" && {
        "$python" -VV
        find k3sprio systemd pyproject.toml requirements/install.txt wheels \
            -type f ! -name '*.pyc' -exec cksum {} + 2>/dev/null
    } | LC_ALL=C sort | cksum)
    env=$1/env-${digest%% *}
    [ -e "$env/ready" ] && return
    say "putting k3sprio and its libraries in $env"
    unused=$env
    make_environment "$env"
    if [ -d "$here/wheels" ]; then
        wheels=$here/wheels
        pip_locked "$env" install --no-index --find-links "$wheels" -r "$lock" ||
            die "If this bundle is for another node, make one with: --bundle $(uname -m) $(python_version)"
    else
        wheels=$scratch/wheels
        build_wheel "$env" "$wheels"
        pip_locked "$env" install -r "$lock" || pip_failed
    fi
    pip_in "$env" install --no-index --no-deps "$wheels"/k3sprio-*.whl
    sync -f "$env" && : >"$env/ready"
    unused=
}

python_version() { "$python" -c 'import sys; print(*sys.version_info[:2], sep=".")'; }

remove_other_environments() {
    for other in "${env%/*}"/env-*; do [ "$other" = "$env" ] || rm -rf "$other"; done
}

demo() {
    folder=$here/.demo
    mkdir -p "$folder" 2>/dev/null && [ -w "$folder" ] || folder=$scratch
    echo '*' >"$folder/.gitignore"
    prepare "$folder"
    remove_other_environments
    [ "$folder" = "$scratch" ] || { rm -rf "$scratch" && exec "$env/bin/k3sprio" demo "$@"; }
    "$env/bin/k3sprio" demo "$@"
}

bundle() {
    case ${1:-} in
    x86_64 | x86-64 | amd64) arch=x86_64 ;;
    arm64 | aarch64) arch=aarch64 ;;
    *) usage >&2 && exit 2 ;;
    esac
    version=${2:-$(python_version)}
    name=k3sprio-$arch-python$version
    wheels=$scratch/$name/wheels
    make_environment "$scratch/env"
    build_wheel "$scratch/env" "$wheels"
    mkdir "$scratch/$name/requirements"
    cp "$here/install.sh" "$scratch/$name/"
    cp "$lock" "$scratch/$name/requirements/"
    PYTHONPATH=$backend "$scratch/env/bin/python" "$here/requirements/for_box.py" \
        "$lock" "$arch" "$version" >"$scratch/pins.txt"
    set -- --platform "manylinux2014_$arch"
    for glibc in $(seq 18 28); do set -- "$@" --platform "manylinux_2_${glibc}_$arch"; done
    pip_locked "$scratch/env" download --python-version "$version" "$@" \
        --dest "$wheels" -r "$scratch/pins.txt" ||
        die "pip could not get the locked libraries for Python $version on $arch."
    tar -C "$scratch" --owner 0 --group 0 -czf "$name.tar.gz" "$name"
    say "copy $name.tar.gz to the node, unpack it, and run: sudo $name/install.sh"
}

install_in_passing() {
    prepare "$scratch"
    "$env/bin/k3sprio" install "$@"
}

install_for_good() {
    [ "$(id -u)" = 0 ] || die "Installing needs root: sudo $0. To try k3sprio without: $0 --demo"
    [ ! -e /etc/NIXOS ] || die "On NixOS, units come from the system's configuration," \
        "for which k3sprio has no module. Nothing was changed."
    require_writable "$home" "${program%/*}" /usr/local/lib /etc/systemd/system /var/lib/k3sprio
    in_opt=yes
    prepare "$home"
    unused=$env
    "$env/bin/k3sprio" install "$@"
    remove_other_environments
    case :$PATH: in
    *:"${program%/*}":*) ;;
    *) say "sudo does not look in ${program%/*} here, as on RHEL. Write: sudo $program selftest" ;;
    esac
}

# A run that was refused or rolled back leaves nothing behind.
clean_up() {
    rm -rf "$scratch"
    in_use=$(readlink -f "$program") || :
    [ -z "$unused" ] || [ "$in_use" = "$(readlink -m "$unused/bin/k3sprio")" ] || rm -rf "$unused"
    [ -z "$in_opt" ] || rmdir "$home" 2>/dev/null || :
}

case ${1:-} in
-h | --help) usage && exit ;;
--bundle) ;; # for another node
*) require_platform ;;
esac
candidates="python3 python3.15 python3.14 python3.13 python3.12 python3.11 python3.10"
[ -z "${PYTHON:-}" ] || candidates=
find_python
scratch=$(mktemp -d) pip_wheel='' unused='' in_opt=''
backend=$scratch/backend
trap clean_up EXIT
trap 'exit 1' HUP INT TERM
case " $* " in
" --demo "*) shift && demo "$@" ;;
" --bundle "*) shift && bundle "$@" ;;
*" --dry-run "* | *" --help "*) install_in_passing "$@" ;;
*" --root / "* | *" --root=/ "*) install_for_good "$@" ;; # inside an image's chroot
*" --root "* | *" --root="*) install_in_passing "$@" ;;
*) install_for_good "$@" ;;
esac
