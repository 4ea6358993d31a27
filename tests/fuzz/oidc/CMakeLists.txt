paddock_fuzzer(oidc paddock_config paddock_oidc)

paddock_fuzzer(oidc_claims fuzzing paddock_oidc PkgConfig::CRYPTO)
target_sources(fuzz_oidc_claims PRIVATE ${PROJECT_SOURCE_DIR}/mcp-server/access/oidc_claims.c)
