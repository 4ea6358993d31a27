# shellcheck shell=bash
# The layers of the C sources: see docs/architecture.md.

lint_layering() { "$PYTHON" tools/layering.py; }
