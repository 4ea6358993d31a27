# What the daemon shares with paddock-vm.
add_library(paddock_vm_protocol STATIC protocol.c)
target_link_libraries(paddock_vm_protocol PUBLIC paddock_base)

# What that shares with paddock-guest.
add_library(paddock_vm_link STATIC channels.c link.c)
target_link_libraries(paddock_vm_link PUBLIC paddock_init_protocol paddock_pid1 paddock_vm_protocol)

add_subdirectory(files)
add_subdirectory(monitor)
add_subdirectory(guest)
