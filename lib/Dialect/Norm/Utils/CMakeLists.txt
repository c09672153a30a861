norm_add_library(NormUtils LinalgBuilders.cpp LINK NormDialect)
