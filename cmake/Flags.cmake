# Warnings, hardening and sanitizers.

add_compile_options(
    -Wall -Wextra -Werror -Wshadow -Wformat=2 -Wundef -Wvla -Wwrite-strings
    -Wstrict-prototypes -Wmissing-prototypes -Wimplicit-fallthrough
    -fstack-protector-strong -fstack-clash-protection -ffunction-sections -fdata-sections
    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(LINKER:-z,relro,-z,now,--gc-sections,--as-needed)

if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # Messages are cut to fit their buffers on purpose.
    add_compile_options(-Wno-format-truncation)
endif()

if(PADDOCK_FUZZ)
    set(PADDOCK_SANITIZE ON)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

if(PADDOCK_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
