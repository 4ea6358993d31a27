# shellcheck shell=bash
# The programs in examples/.

# Debian has neither Anthropic's Python package nor a Node as new as Mastra needs.
need_examples_env() {
    [[ -x build/examples-env/bin/node ]] && return
    conda_create build/examples-env "Node, Python and Anthropic's package" "of the examples" \
        nodejs=22 python=3.12 pip mypy anthropic=1.4 websockets
}

# Without Anthropic's package or the frameworks. tests/examples/test_types.py has them.
lint_examples() {
    stage_sdk python
    MYPYPATH=build/sdk/python "$PYTHON" -m mypy --cache-dir=build/mypy --no-error-summary \
        --follow-imports=silent examples/*/*.py &&
        (cd examples && ../tests/sdk/node_modules/.bin/eslint --max-warnings=0)
}

suite_examples() {
    local folder
    for folder in examples/langchain examples/mastra tests/examples; do
        need_node_modules "$folder"
    done
    need_examples_env
    command_package python
    run_pytest tests/examples "$@"
}
