add_library(paddock_json STATIC json.c lines.c outline.c scan.c schema.c)
target_link_libraries(paddock_json PUBLIC paddock_base PkgConfig::JANSSON)

file(GLOB_RECURSE schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/schemas
     ${PROJECT_SOURCE_DIR}/schemas/*.json)
paddock_embed(paddock_json schema_files ${PROJECT_SOURCE_DIR}/schemas ${schemas})
