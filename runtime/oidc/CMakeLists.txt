# What reads tokens and keys. It has no cryptography, so that the command line can link it.
add_library(paddock_oidc STATIC jwks.c jwt.c owner.c)
target_link_libraries(paddock_oidc PUBLIC paddock_json)
