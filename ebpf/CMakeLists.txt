find_program(PADDOCK_BPF_CLANG clang REQUIRED DOC "The compiler for eBPF")

# -g is for BTF, which describes the maps. The kernel's asm/ headers are the host's.
list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE host_includes)
add_custom_command(
    OUTPUT egress.bpf.o
    COMMAND ${PADDOCK_BPF_CLANG} -target bpf -O2 -g -ffreestanding -Wall -Wextra -Werror
            -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= -fdebug-compilation-dir=.
            -I${PROJECT_SOURCE_DIR} ${BPF_CFLAGS} ${host_includes}
            -c ${CMAKE_CURRENT_SOURCE_DIR}/egress.bpf.c -o egress.bpf.o
    DEPENDS egress.bpf.c egress.h ${PROJECT_SOURCE_DIR}/runtime/network/plan.h
    VERBATIM)

add_library(paddock_egress STATIC loader.c)
target_link_libraries(paddock_egress PUBLIC paddock_base PkgConfig::BPF)
paddock_embed(paddock_egress egress_objects ${CMAKE_CURRENT_BINARY_DIR} egress.bpf.o)

# Never built. It gives clang-tidy and editors a compile command for the programs.
add_library(paddock_egress_source OBJECT EXCLUDE_FROM_ALL egress.bpf.c)
target_link_libraries(paddock_egress_source PRIVATE PkgConfig::BPF)
target_compile_options(paddock_egress_source PRIVATE -Wno-missing-prototypes)
