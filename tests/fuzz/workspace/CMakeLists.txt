paddock_fuzzer(apply_record fuzzing paddock_cli_workspace)
paddock_fuzzer(git_config paddock_cli_workspace)
paddock_fuzzer(gitignore paddock_sync)
paddock_fuzzer(hunks paddock_cli_workspace)

# Beside what it calls, those files have functions that need the rest of `paddock`.
paddock_fuzzer(project_names fuzzing paddock_cli_workspace)
target_link_options(fuzz_project_names PRIVATE LINKER:--unresolved-symbols=ignore-all)

paddock_fuzzer(workspace_job fuzzing paddock_files)
target_link_options(fuzz_workspace_job PRIVATE LINKER:--wrap=bases_load)
