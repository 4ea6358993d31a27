# What the daemon shares with the job.
add_library(paddock_files_protocol STATIC charset.c protocol.c)
target_link_libraries(paddock_files_protocol PUBLIC paddock_base)

# Init is static, so this takes the libraries' archives.
find_library(PCRE2_ARCHIVE libpcre2-8.a HINTS ${PCRE2_LIBDIR} ${PCRE2_LIBRARY_DIRS} REQUIRED)
find_library(ZLIB_ARCHIVE libz.a REQUIRED)

add_library(paddock_files STATIC
    cursor.c draft.c edit.c editor.c files.c glob.c inflow.c list.c mismatch.c outflow.c pack.c path.c
    pattern.c read.c reader.c receive.c search.c send.c tar_read.c tar_write.c
    target.c unpack.c walk.c write.c
    sync/bases.c sync/changes.c sync/put.c sync/serve.c sync/texts.c sync/tree.c sync/unapplied.c)
target_include_directories(paddock_files PRIVATE ${PCRE2_INCLUDE_DIRS})
target_link_libraries(paddock_files PUBLIC paddock_files_protocol paddock_sync
                                    PRIVATE ${PCRE2_ARCHIVE} ${ZLIB_ARCHIVE} Threads::Threads)
