add_subdirectory(Runtime)
