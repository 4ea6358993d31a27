# shellcheck shell=bash
# ./dev lint: runs each function lint_NAME, of this file and the others.

LINT_PACKAGES=(clang-format clang-tidy shellcheck black flake8 mypy python3-websockets)

# The files that match a pattern, each followed by a NUL.
sources() {
    find . \( -path ./.git -o -path ./build -o -path './build-*' -o -name node_modules \) -prune \
        -o -type f -name "$1" -print0
}

lint_clang_format() { sources '*.[ch]' | xargs -0 clang-format --dry-run --Werror; }

lint_clang_tidy() {
    sources '*.c' | xargs -0 -n1 -P "$(nproc)" clang-tidy -p build --quiet \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics \
        --extra-arg={-Xclang,-analyzer-config,-Xclang,"max-nodes=$analyzer_nodes"}
}

lint_shellcheck() { sources '*.sh' | xargs -0 shellcheck dev .ci/run; }
lint_black() { sources '*.py' | xargs -0 "$PYTHON" -m black --check --diff --quiet; }
lint_flake8() { sources '*.py' | xargs -0 "$PYTHON" -m flake8; }
lint_docs() { "$PYTHON" tools/reference.py --check && "$PYTHON" tools/manual.py; }

lint_mypy() {
    "$PYTHON" -m mypy --cache-dir=build/mypy --no-error-summary tools tests/bench runtime/code/kernels
}

lint_eslint() {
    (cd tests/sdk && node_modules/.bin/eslint --max-warnings=0) &&
        (cd tests/browser && ../sdk/node_modules/.bin/eslint --max-warnings=0) &&
        (cd runtime/code/kernels && ../../../tests/sdk/node_modules/.bin/eslint --max-warnings=0)
}

command_lint() {
    # How far the analyzer follows each function's paths. Its own default is too slow for CI.
    local analyzer_nodes=20000
    if [[ ${1-} == --deep ]]; then
        analyzer_nodes=225000
        shift
    fi
    need "${LINT_PACKAGES[@]}"
    need_node_modules tests/sdk
    compile build all # clang-tidy reads its compile commands
    local linter linters=("${@//-/_}") unhappy=()
    ((${#linters[@]})) || mapfile -t linters < <(compgen -A function lint_ | cut -d_ -f2-)
    for linter in "${linters[@]}"; do
        declare -F "lint_$linter" >/dev/null || die "\"$linter\" is not a linter"
        say "Linting: ${linter/_/-}"
        "lint_$linter" || unhappy+=("${linter/_/-}")
    done
    ((${#unhappy[@]} == 0)) || die "lint failed: ${unhappy[*]}"
}
