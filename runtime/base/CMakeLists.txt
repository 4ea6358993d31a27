add_library(paddock_base STATIC
    buf.c err.c fd.c handover.c id.c log.c mask.c packet.c path.c sealed.c text.c unix_socket.c
    wire.c)
