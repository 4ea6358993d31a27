paddock_fuzzer(oidc paddock_config paddock_oidc)

paddock_fuzzer(oidc_claims fuzzing paddock_daemon)
