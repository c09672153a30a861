# Says what to install when a system package is missing. pip builds without
# scripts/setup, so the message names all that a build needs at once.

function(norm_report_missing what)
  message(FATAL_ERROR "norm needs ${what}. On Debian, this installs all that building needs:\n"
    "  apt-get install clang-22 g++ lld-22 llvm-22-dev libmlir-22-dev mlir-22-tools"
    " libboost-context-dev libzstd-dev zlib1g-dev python3-dev\n")
endfunction()

# The presets name LLVM 22's compiler and linker. Without them project() fails
# with a message that does not say what to install.
if(CMAKE_CXX_COMPILER STREQUAL clang++-22)
  find_program(NORM_CLANG clang++-22)
  find_program(NORM_LLD NAMES ld.lld-22 ld.lld)
  if(NOT NORM_CLANG OR NOT NORM_LLD)
    norm_report_missing("LLVM 22's clang and lld")
  endif()
endif()
