# Compiles through ccache where it is installed, sharing results among checkouts.

option(NORM_USE_CCACHE "Compile through ccache if it is installed" ${PROJECT_IS_TOP_LEVEL})
find_program(NORM_CCACHE ccache)

if(NORM_USE_CCACHE AND NORM_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # ccache cannot make a dependency relative if its path has a space, so the
  # checkouts that shared it would come to depend on this one's files.
  if(NOT PROJECT_BINARY_DIR MATCHES " ")
    set(ccache_base CCACHE_BASEDIR=${PROJECT_SOURCE_DIR})
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER env ${ccache_base}
    CCACHE_SLOPPINESS=pch_defines,time_macros
    CCACHE_PCH_EXTSUM=1
    ${NORM_CCACHE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # CMake also includes the header's text, by a path that ccache leaves absolute.
    set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
  endif()
endif()

# A precompiled header holds the path of its build tree, so it cannot be shared,
# and its bytes would keep the files that use it from being shared too. ccache
# hashes the ".sum" file beside it instead. A list of names is enough for that,
# because each file's dependencies include the headers themselves.
function(norm_exempt_precompiled_header name)
  set_target_properties(${name} PROPERTIES CXX_COMPILER_LAUNCHER "")
  file(GENERATE
    OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}.dir/cmake_pch.hxx.pch.sum
    CONTENT "$<TARGET_PROPERTY:${name},PRECOMPILE_HEADERS>")
endfunction()
