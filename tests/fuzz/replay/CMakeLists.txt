paddock_fuzzer(replay paddock_runs)
