add_library(paddock_budget STATIC budget.c)
target_link_libraries(paddock_budget PUBLIC paddock_base)

add_library(paddock_outbox STATIC outbox.c)
target_link_libraries(paddock_outbox PUBLIC paddock_base)

# The local socket's protocol, which a cluster's front speaks too.
add_library(paddock_door STATIC hello.c listener.c mcp.c mcp_lines.c refusal.c rpc.c)
target_link_libraries(paddock_door PUBLIC paddock_budget paddock_json paddock_loop)
