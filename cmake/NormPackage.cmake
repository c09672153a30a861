# Gives the targets their public names, and installs them as a CMake package.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

function(norm_list_targets directory result)
  get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
  get_property(children DIRECTORY ${directory} PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    norm_list_targets(${child} below)
    list(APPEND targets ${below})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# `binaries` can be used without MLIR's development files, and `archives` cannot.
set(binaries)
set(archives)
norm_list_targets(${PROJECT_SOURCE_DIR}/lib targets)
if(NORM_BUILD_COMPILER AND NORM_BUILD_TOOLS)
  norm_list_targets(${PROJECT_SOURCE_DIR}/tools tools)
  list(APPEND targets ${tools})
endif()
# Only the commands use these.
list(REMOVE_ITEM targets NormCommand NormReference)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    list(APPEND archives ${target})
  elseif(type STREQUAL SHARED_LIBRARY)
    list(APPEND binaries ${target})
  elseif(type MATCHES "MODULE|EXECUTABLE")
    list(APPEND binaries ${target})
    # Nothing links to these.
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "")
  endif()
endforeach()

if(NORM_BUILD_COMPILER)
  add_library(NormNorm INTERFACE)
  target_link_libraries(NormNorm INTERFACE ${archives} NormCAPI)
  list(APPEND archives NormNorm NormUpstream)
endif()
target_include_directories(NormRuntime INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

foreach(target IN LISTS binaries archives)
  string(REGEX REPLACE "^Norm(.)" "\\1" name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    add_executable(Norm::${name} ALIAS ${target})
  else()
    add_library(Norm::${name} ALIAS ${target})
  endif()
endforeach()
include(NormCompile)

if(NOT NORM_INSTALL)
  return()
endif()

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(target IN LISTS binaries)
  # LLVM's folder has a libgomp.so.1 of its own, which the runtime must not load.
  if(NOT target STREQUAL NormRuntime)
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH "$ORIGIN/${bin_to_lib};$ORIGIN;${LLVM_LIBRARY_DIR}")
  endif()
endforeach()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Norm)
install(TARGETS ${binaries} EXPORT NormBinaries LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(EXPORT NormBinaries NAMESPACE Norm:: DESTINATION ${package})
configure_file(cmake/NormConfig.cmake.in NormConfig.cmake @ONLY)
write_basic_package_version_file(NormConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/NormConfig.cmake
  ${PROJECT_BINARY_DIR}/NormConfigVersion.cmake
  cmake/NormCompile.cmake
  DESTINATION ${package})
install(FILES LICENSE TYPE DOC)
install(DIRECTORY include/norm-c TYPE INCLUDE)
if(NOT NORM_BUILD_COMPILER)
  return()
endif()

install(TARGETS ${archives} EXPORT NormArchives INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT NormArchives NAMESPACE Norm:: DESTINATION ${package})

# The headers are promised to users, in docs/embedding.md. Private ones are in lib/.
install(DIRECTORY include/norm ${PROJECT_BINARY_DIR}/include/norm TYPE INCLUDE
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc PATTERN *.td)
