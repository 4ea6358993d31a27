# These are parts of the same model, and call each other.
file(GLOB parts CONFIGURE_DEPENDS *.c ../archive/*.c ../catalog/*.c ../cluster/*.c ../code/*.c
     ../history/*.c ../oci/*.c ../pool/*.c ../services/*.c ../template/*.c ../trace/*.c)
add_library(paddock_sandbox STATIC ${parts})
paddock_embed(paddock_sandbox kernel_files ${PROJECT_SOURCE_DIR}/runtime/code/kernels
    compiler.js magics.py runner.js runner.py supervisor.js supervisor.py)
target_link_libraries(paddock_sandbox PUBLIC paddock_envelope paddock_files_protocol
                                             paddock_config paddock_image paddock_init_protocol
                                             paddock_layers_protocol paddock_network paddock_store)
paddock_embed(paddock_sandbox build_files ${PROJECT_SOURCE_DIR}/runtime/oci build.sh)
target_link_libraries(paddock_sandbox PRIVATE paddock_files)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
target_link_libraries(paddock_sandbox PUBLIC paddock_archiver_protocol PRIVATE PkgConfig::NETTLE)
target_link_libraries(paddock_sandbox PRIVATE m PUBLIC paddock_puller_formats paddock_vm_protocol)
