paddock_unit_test(json paddock_json)
paddock_unit_test(schema paddock_json)
