add_library(paddock_secrets STATIC scope.c secret.c secrets.c)
target_link_libraries(paddock_secrets
    PUBLIC paddock_json paddock_network
    PRIVATE paddock_gateway_service PkgConfig::CRYPTO)
