#!/bin/bash
set -euo pipefail
cd "$(dirname "$0")"
umask 022

usage() {
  cat <<'END'
Usage: ./build.sh [demo | test [PYTEST-OPTION...]]

Installs the Debian packages that are missing, through sudo if need be, and builds build/bin/uroce.
  demo   then shows the device and a ping-pong
  test   then runs every test; they make network namespaces, so they too use sudo
END
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo env PATH="$PATH" "$@"; fi
}

compile() {
  cmake -S . -B build -G Ninja --log-level=WARNING "$@"
  ninja -C build -j "$(nproc)"
}

listening() {
  [[ -n $(ss --no-header --listening --tcp "sport = $1") ]]
}

demo() {
  local port=18515
  while listening $port; do ((port++)); done
  local pingpong=(build/bin/uroce run -- ibv_rc_pingpong -g 0 -c -p "$port")

  printf '\n$ uroce run -- ibv_devinfo\n'
  build/bin/uroce run -- ibv_devinfo
  printf '$ uroce run -- ibv_rc_pingpong -g 0 -c &\n'
  "${pingpong[@]}" >/dev/null &
  local server=$!
  trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
  until listening $port; do
    kill -0 $server
    sleep 0.05
  done
  printf '$ uroce run -- ibv_rc_pingpong -g 0 -c 127.0.0.1\n'
  "${pingpong[@]}" 127.0.0.1
  wait $server
}

run_tests() {
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not installed, so the tests of conda-forge's releases are left out."
    set -- -m "not conda" "$@"
  fi
  mkdir -p build/Testing/Temporary # so that root does not own it
  as_root ctest --test-dir build --output-on-failure --no-tests=error -j "$(nproc)"
  as_root /usr/bin/python3 -B -m pytest -c tests/pytest.ini --durations=10 -q tests/system "$@"
}

case ${1-} in
  '')
    buildlib/install-packages build
    compile
    ;;
  demo)
    buildlib/install-packages build demo
    compile
    demo
    ;;
  test)
    buildlib/install-packages build demo test
    compile -DUROCE_TESTS=ON
    run_tests "${@:2}"
    ;;
  -h | --help | help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
