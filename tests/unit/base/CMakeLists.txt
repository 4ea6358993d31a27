paddock_unit_test(base paddock_base)
paddock_unit_test(text paddock_base)
