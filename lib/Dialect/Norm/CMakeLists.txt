add_subdirectory(ExternalModels)
add_subdirectory(IR)
add_subdirectory(Transforms)
add_subdirectory(Utils)
