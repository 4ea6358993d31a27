add_library(paddock_vm_files STATIC
    attributes.c copies.c data.c folders.c links.c nameless.c names.c nodes.c places.c server.c
    state.c xattrs.c)
target_link_libraries(paddock_vm_files PUBLIC paddock_base)
