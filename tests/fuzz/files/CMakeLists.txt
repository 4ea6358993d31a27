foreach(name edit glob protocol reader)
    paddock_fuzzer(files_${name} paddock_files)
endforeach()
