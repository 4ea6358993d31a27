# Each subsystem has a folder in unit/ and in fuzz/, whose CMakeLists.txt calls one of these.

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
add_custom_target(unit_tests)
add_custom_target(fuzzers)

# paddock_unit_test(NAME LIBRARY...) builds test_NAME.c.
function(paddock_unit_test name)
    add_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE ${ARGN} PkgConfig::CMOCKA)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unit)
    add_dependencies(unit_tests test_${name})
    add_test(NAME ${name} COMMAND test_${name})
endfunction()

# paddock_fuzzer(NAME LIBRARY...) builds fuzz_NAME.c. Without libFuzzer it is only compiled, so
# that it keeps up with the code.
function(paddock_fuzzer name)
    if(PADDOCK_FUZZ)
        add_executable(fuzz_${name} fuzz_${name}.c)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
        set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
    else()
        add_library(fuzz_${name} OBJECT fuzz_${name}.c)
    endif()
    target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
    add_dependencies(fuzzers fuzz_${name})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS unit/*/CMakeLists.txt fuzz/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
    cmake_path(GET suite PARENT_PATH folder)
    add_subdirectory(${folder})
endforeach()
