add_subdirectory(ExternalModels)
add_subdirectory(IR)
add_subdirectory(Utils)
