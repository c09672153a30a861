# norm_add_fuzzer(<name> <source>...)
# Built only on request. It compiles its reader again, with instrumentation.
function(norm_add_fuzzer name)
  add_executable(norm-fuzz-${name} EXCLUDE_FROM_ALL ${ARGN})
  norm_configure_target(norm-fuzz-${name})
  set(flags -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
  target_compile_options(norm-fuzz-${name} PRIVATE ${flags} -gline-tables-only)
  target_link_options(norm-fuzz-${name} PRIVATE ${flags})
  target_link_libraries(norm-fuzz-${name} PRIVATE NormUpstream)
  set_target_properties(norm-fuzz-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

set(lib ${PROJECT_SOURCE_DIR}/lib)
norm_add_fuzzer(cache CacheFuzzer.cpp ${lib}/Compiler/Contents.cpp ${lib}/Compiler/Serialization.cpp)
norm_add_fuzzer(chip ChipFuzzer.cpp)
norm_add_fuzzer(npy NpyFuzzer.cpp
  ${lib}/Support/ElementType.cpp ${lib}/Support/HostTensor.cpp ${lib}/Support/Npy.cpp)
