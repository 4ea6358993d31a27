add_subdirectory(secrets)
add_subdirectory(inspect)
