add_subdirectory(base)
add_subdirectory(json)
add_subdirectory(network)
add_subdirectory(config)
add_subdirectory(seccomp)
add_subdirectory(sync)

add_subdirectory(init)
add_subdirectory(vm)

add_subdirectory(storage)
add_subdirectory(image)
add_subdirectory(archiver)
add_subdirectory(puller)
add_subdirectory(launcher)
add_subdirectory(layers)

add_subdirectory(loop)
add_subdirectory(http)
add_subdirectory(websocket)
add_subdirectory(store)
add_subdirectory(sandbox)

add_subdirectory(gateway)
