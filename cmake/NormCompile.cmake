# norm_add_compiled_library(<name> <program.mlir> <norm-compile option>...)
#
# A static library of the program's functions. What links to it can include
# "<name>.h", and gets the runtime.
function(norm_add_compiled_library name program)
  if(TARGET Norm::norm-compile)
    set(compiler Norm::norm-compile)
  else()
    # A runtime for another architecture comes without the compiler.
    find_program(NORM_COMPILE norm-compile REQUIRED)
    set(compiler ${NORM_COMPILE})
  endif()
  get_filename_component(program "${program}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.norm")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${folder}/${name}.o" "${folder}/${name}.h"
    COMMAND ${compiler} "${program}" --emit=object -o "${folder}/${name}.o" ${ARGN}
    DEPENDS ${compiler} "${program}"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.o")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(${name} SYSTEM INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE Norm::Runtime m)
endfunction()
