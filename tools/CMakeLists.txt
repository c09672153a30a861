add_subdirectory(norm-opt)
