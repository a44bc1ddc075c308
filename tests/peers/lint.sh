#!/usr/bin/env bash
# The formatter, the linter and the type checker of the benchmark's Python.
set -euo pipefail
cd "$(dirname "$0")/../.."
source .ci/tools.sh

from_pypi ruff ruff==0.14.0
from_pypi mypy mypy==1.18.2
cd tests/peers
ruff format --check --no-cache
ruff check --no-cache
mypy --strict --cache-dir /dev/null --package compare
