paddock_unit_test(hunks paddock_base ${CMAKE_DL_LIBS})
target_sources(test_hunks PRIVATE ${PROJECT_SOURCE_DIR}/runtime/layers/hunks.c)
target_include_directories(test_hunks SYSTEM PRIVATE ${GIT2_INCLUDE_DIRS})
