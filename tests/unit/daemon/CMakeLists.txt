paddock_unit_test(fiber paddock_loop)
paddock_unit_test(init_link paddock_sandbox)
paddock_unit_test(socket paddock_loop)
paddock_unit_test(store paddock_store PkgConfig::LMDB)
