cmake_minimum_required(VERSION 3.25)
project(TinyCompiler LANGUAGES C CXX)

# A project that has norm in a subdirectory has its targets already.
if(NOT TARGET Norm::Norm)
  find_package(Norm CONFIG REQUIRED)
endif()

add_executable(tiny-compiler tiny-compiler.cpp)
target_link_libraries(tiny-compiler PRIVATE Norm::Norm)

add_executable(tiny-lowering tiny-lowering.cpp)
target_link_libraries(tiny-lowering PRIVATE Norm::ToLinalg)
