#!/bin/sh
# Checks the byte order of C code that uses the direct verbs: sparse.sh [OPTION]... FILE...
# Any warning fails it, and so does a header that sparse cannot read.
set -eu

# sparse knows neither the compiler's own headers nor Debian's multiarch directory.
compiler_headers=$(cc -print-file-name=include)
multiarch=$(cc -print-multiarch)
exec sparse -Wsparse-error -Wbitwise -gcc-base-dir "$compiler_headers/.." \
  -multiarch-dir "$multiarch" -I "$(dirname "$0")/../include" "$@"
