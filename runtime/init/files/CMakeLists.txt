# What the daemon shares with the job.
add_library(paddock_files_protocol STATIC charset.c protocol.c)
target_link_libraries(paddock_files_protocol PUBLIC paddock_base)

# Init is static, so this takes PCRE2's archive.
find_library(PCRE2_ARCHIVE libpcre2-8.a HINTS ${PCRE2_LIBDIR} ${PCRE2_LIBRARY_DIRS} REQUIRED)

add_library(paddock_files STATIC
    cursor.c draft.c edit.c editor.c files.c glob.c list.c mismatch.c path.c pattern.c read.c
    reader.c search.c target.c walk.c write.c)
target_include_directories(paddock_files PRIVATE ${PCRE2_INCLUDE_DIRS})
target_link_libraries(paddock_files PUBLIC paddock_files_protocol PRIVATE ${PCRE2_ARCHIVE} Threads::Threads)
