# What the first process of a sandbox or a VM needs: init, paddock-vm and paddock-guest.
add_library(paddock_pid1 STATIC dial.c events.c handout.c listener.c ports.c privileges.c)
target_link_libraries(paddock_pid1 PUBLIC paddock_base PRIVATE paddock_seccomp)
