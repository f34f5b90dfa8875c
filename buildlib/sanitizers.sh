# shellcheck shell=bash
# Builds with sanitizers, and runs system tests on them. Source it from the top of the tree.

# build_sanitized DIRECTORY SANITIZERS WITH-FUZZERS TARGET...
build_sanitized() {
  CC=clang CXX=clang++ cmake -S . -B "$1" -G Ninja --log-level=WARNING -DUROCE_TESTS=ON \
    -DUROCE_SANITIZE="$2" -DUROCE_FUZZ="$3" -DCMAKE_BUILD_TYPE=None >/dev/null
  ninja -C "$1" -j "$(nproc)" "${@:4}"
}

# The fuzzers share it.
build_with_asan() { build_sanitized build-asan address,undefined ON "$@"; }

# test_sanitized DIRECTORY RUNTIME PYTEST-ARGUMENT...
# RUNTIME is preloaded, for programs that were built without it, and may be empty.
# Whatever DIRECTORY lacks comes from the plain build. Any report fails it, even the broker's.
test_sanitized() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  chmod 755 "$work"
  mkdir -m 777 "$work/reports"
  cp -a build/bin "$work"
  for build in build "$1"; do
    (cd "$build" && cp -a --parents --remove-destination lib tests/bin "$work")
  done
  log="log_path=$work/reports/report"
  status=0
  # Stock programs leak, and tests ask for more memory than there is.
  UROCE_BUILD=$work UROCE_SANITIZER=$2 \
    ASAN_OPTIONS=$log:detect_leaks=0:allocator_may_return_null=1 TSAN_OPTIONS=$log \
    UBSAN_OPTIONS=$log:print_stacktrace=1 \
    /usr/bin/python3 -B -m pytest -c tests/pytest.ini -q "${@:3}" || status=$?
  if grep -rh '' "$work/reports"; then status=1; fi
  exit $status
)
