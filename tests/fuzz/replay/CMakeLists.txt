paddock_fuzzer(replay fuzzing paddock_runs)
