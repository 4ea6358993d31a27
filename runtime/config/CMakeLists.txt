# The launcher links only this part, which has no JSON.
add_library(paddock_paths STATIC paths.c)
target_link_libraries(paddock_paths PUBLIC paddock_base)
target_compile_definitions(paddock_paths PRIVATE PADDOCK_LIBEXEC="${PADDOCK_LIBEXEC}")

add_library(paddock_config STATIC config.c handover.c policy.c policy_network.c site.c site_names.c
                                  site_oidc.c)
target_link_libraries(paddock_config PUBLIC paddock_paths paddock_json paddock_network)

file(GLOB policies CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/policies
     ${PROJECT_SOURCE_DIR}/policies/*.json)
paddock_embed(paddock_config policy_files ${PROJECT_SOURCE_DIR}/policies ${policies})
