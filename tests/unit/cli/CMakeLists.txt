paddock_unit_test(context_ignore paddock_sync)
target_sources(test_context_ignore PRIVATE ${PROJECT_SOURCE_DIR}/integrations/cli/context_ignore.c)
