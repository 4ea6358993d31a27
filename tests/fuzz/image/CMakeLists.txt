paddock_fuzzer(scrub paddock_image)
