add_subdirectory(Norm)
