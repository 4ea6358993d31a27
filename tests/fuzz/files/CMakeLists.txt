foreach(name edit glob protocol reader tar)
    paddock_fuzzer(files_${name} paddock_files)
endforeach()
paddock_fuzzer(files_names paddock_edge)
