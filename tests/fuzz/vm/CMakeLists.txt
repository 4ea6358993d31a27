paddock_fuzzer(vm_link paddock_vm_link)
paddock_fuzzer(vm_label paddock_vm)
paddock_fuzzer(vm_qmp fuzzing paddock_vm)
