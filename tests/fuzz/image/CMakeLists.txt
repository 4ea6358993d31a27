paddock_fuzzer(scrub paddock_image)
paddock_fuzzer(accounts fuzzing paddock_image)
