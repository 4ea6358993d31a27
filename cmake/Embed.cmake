# paddock_embed(TARGET SYMBOL BASE FILE...)
#
# Builds FILEs (relative to the folder BASE) into TARGET as the table
# `const struct embedded SYMBOL[]`. See runtime/base/embedded.h.
function(paddock_embed target symbol base)
    set(blobs "")
    set(rows "")
    set(paths "")
    set(index 0)
    foreach(name IN LISTS ARGN)
        string(APPEND blobs "EMBEDDED_BLOB(${symbol}_${index}, \"${base}/${name}\");\n")
        string(APPEND rows "    {\"${name}\", ${symbol}_${index}, ${symbol}_${index}_end},\n")
        list(APPEND paths ${base}/${name})
        math(EXPR index "${index} + 1")
    endforeach()

    set(source ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
    file(CONFIGURE OUTPUT ${source} @ONLY CONTENT
         "#include \"runtime/base/embedded.h\"\n@blobs@const struct embedded @symbol@[] = {\n@rows@    {0},\n};\n")
    set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${paths}")
    target_sources(${target} PRIVATE ${source})
endfunction()
