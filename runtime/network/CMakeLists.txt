add_library(paddock_network STATIC access.c address.c host_name.c rules.c)
target_link_libraries(paddock_network PUBLIC paddock_base paddock_json)
