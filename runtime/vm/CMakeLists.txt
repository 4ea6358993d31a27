# What the daemon shares with paddock-vm.
add_library(paddock_vm_protocol STATIC protocol.c)
target_link_libraries(paddock_vm_protocol PUBLIC paddock_base)

add_subdirectory(files)
