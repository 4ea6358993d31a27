add_library(vm_files_test_guest STATIC guest.c)
target_link_libraries(vm_files_test_guest PUBLIC paddock_vm_files PkgConfig::CMOCKA)

foreach(name model overlay requests state)
    paddock_unit_test(vm_files_${name} vm_files_test_guest)
endforeach()
