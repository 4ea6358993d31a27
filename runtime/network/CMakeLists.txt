# The launcher links only this part, which has no JSON.
add_library(paddock_address STATIC
    address.c host_name.c oci_reference.c own_address.c proxy_settings.c)
target_link_libraries(paddock_address PUBLIC paddock_base)

add_library(paddock_network STATIC access.c rules.c)
target_link_libraries(paddock_network PUBLIC paddock_address paddock_json)
