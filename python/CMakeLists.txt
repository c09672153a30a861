# The extension sees only the C API. A build leaves an importable package in
# python/ under the build tree.

set(package ${PROJECT_BINARY_DIR}/python/norm_mlir)

# A wheel gets this command and PyTorch's entry point from pyproject.toml.
configure_file(norm-import-onnx.in ${PROJECT_BINARY_DIR}/bin/norm-import-onnx @ONLY)
file(CONFIGURE OUTPUT ${package}.dist-info/METADATA CONTENT
  "Metadata-Version: 2.1\nName: norm-mlir\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT ${package}.dist-info/entry_points.txt CONTENT
  "[torch_dynamo_backends]\nnorm = norm_mlir.torch._backend:backend\n")

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import numpy; print(numpy.get_include(), end='')"
  OUTPUT_VARIABLE numpy_headers
  COMMAND_ERROR_IS_FATAL ANY)

# STABLE_ABI takes effect in a wheel for Python 3.12 or later.
nanobind_add_module(NormPython STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  extension/Bindings.cpp
  extension/Call.cpp
  extension/NumPy.cpp
  extension/Ranks.cpp
  extension/Replay.cpp
  extension/Torch.cpp)
norm_configure_target(NormPython)
target_include_directories(NormPython SYSTEM PRIVATE ${numpy_headers})
target_link_libraries(NormPython PRIVATE NormCAPI)
set_target_properties(NormPython PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN)
install(TARGETS NormPython LIBRARY DESTINATION norm_mlir COMPONENT python EXCLUDE_FROM_ALL)

# With links, an edit to a Python file needs no build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/norm_mlir
  norm_mlir/*.py norm_mlir/*.pyi norm_mlir/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/norm_mlir/${source} ${package}/${source} SYMBOLIC)
endforeach()
