add_library(inspect_fixture STATIC fixture.c)
target_link_libraries(inspect_fixture PUBLIC paddock_inspect)

add_library(inspect_dialogue STATIC dialogue.c)
target_link_libraries(inspect_dialogue PUBLIC inspect_fixture PkgConfig::CMOCKA)

paddock_unit_test(inspect_http inspect_dialogue)
paddock_unit_test(inspect_secrets inspect_dialogue)
paddock_unit_test(mask paddock_base)
paddock_unit_test(secret_store inspect_fixture)
