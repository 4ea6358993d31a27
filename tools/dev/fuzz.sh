# shellcheck shell=bash
# ./dev fuzz. Each fuzzer keeps its corpus, its log and any input that crashed it in
# build-fuzz/runs/NAME. It is given the words in NAME.dict, if that is beside its source.

run_fuzzer() {
    local name=$1 seconds=$2 run=$PWD/build-fuzz/runs/$1 words options=()
    for words in tests/fuzz/*/"$name.dict"; do
        [[ -f $words ]] && options+=("-dict=$PWD/$words")
    done
    mkdir -p "$run/corpus"
    if UBSAN_OPTIONS=print_stacktrace=1 "build-fuzz/fuzz/fuzz_$name" "${options[@]}" \
        -max_total_time="$seconds" -timeout=20 -len_control=0 -close_fd_mask=3 \
        -artifact_prefix="$run/" "$run/corpus" &>"$run/log"; then
        echo "$name: $(tail -n1 "$run/log"), $(grep -o 'cov: [0-9]*' "$run/log" | tail -n1)"
        passed=$((passed + 1))
    else
        tail -n60 "$run/log"
        echo "$name: FAILED"
        failed=$((failed + 1))
    fi
}

suite_fuzz() {
    local seconds=${1:-3} names=("${@:2}") all name
    mapfile -t all < <(basename -s .c tests/fuzz/*/fuzz_*.c | sed 's/^fuzz_//' | sort)
    [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "give the seconds first: ./dev fuzz SECONDS [NAME...]"
    for name in "${names[@]}"; do
        [[ " ${all[*]} " == *" $name "* ]] || die "\"$name\" is no fuzzer. These are: ${all[*]}"
    done

    need libclang-rt-dev
    compile build-fuzz fuzzers -DCMAKE_C_COMPILER=clang -DPADDOCK_FUZZ=ON
    ((${#names[@]})) || names=("${all[@]}")
    for name in "${names[@]}"; do
        run_fuzzer "$name" "$seconds"
    done
}

command_fuzz() { command_test fuzz "${1:-10}" "${@:2}"; }
