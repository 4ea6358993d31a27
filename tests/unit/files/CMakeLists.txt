add_library(files_test_support STATIC support.c)
target_link_libraries(files_test_support PUBLIC paddock_files PkgConfig::CMOCKA)

foreach(name charset edit editor glob protocol read tar walk write)
    paddock_unit_test(files_${name} files_test_support)
endforeach()
