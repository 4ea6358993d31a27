paddock_fuzzer(devcontainer paddock_devcontainer)
paddock_fuzzer(documents paddock_documents)
paddock_fuzzer(git_index paddock_cli_workspace)

set(cli ${PROJECT_SOURCE_DIR}/integrations/cli)
paddock_fuzzer(command_line paddock_base)
target_sources(fuzz_command_line PRIVATE ${cli}/amount.c ${cli}/arguments.c)

paddock_fuzzer(mirrors paddock_json paddock_network)
target_sources(fuzz_mirrors PRIVATE ${cli}/manager_answer.c ${cli}/managers.c)

paddock_fuzzer(terminal_output paddock_json)
foreach(name amount cells frames meter print pump sandboxes/transcript table terminal wording)
    target_sources(fuzz_terminal_output PRIVATE ${cli}/${name}.c)
endforeach()
target_link_options(fuzz_terminal_output PRIVATE LINKER:--wrap=isatty)

paddock_fuzzer(user_files fuzzing paddock_inspect paddock_network)
foreach(name archive_config build_logins gateway_config ssh/include)
    target_sources(fuzz_user_files PRIVATE ${cli}/${name}.c)
endforeach()
