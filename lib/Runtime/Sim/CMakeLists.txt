if(NORM_SELF_CONTAINED)
  set(Boost_USE_STATIC_LIBS ON)
endif()
find_package(Boost QUIET CONFIG COMPONENTS context)
if(NOT Boost_FOUND)
  norm_report_missing("Boost.Context")
endif()

add_library(NormSimulator STATIC
  Fiber.cpp
  Grid.cpp
  History.cpp
  Library.cpp
  Memory.cpp
  Shadow.cpp
  Simulator.cpp
  Synchronize.cpp
  Traffic.cpp
)
norm_configure_target(NormSimulator)
target_link_libraries(NormSimulator PUBLIC NormRuntime PRIVATE Boost::context)
# Every access of every simulated thread goes through this library.
target_compile_options(NormSimulator PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2>)
