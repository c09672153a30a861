add_subdirectory(NVVM)
add_subdirectory(Sim)
