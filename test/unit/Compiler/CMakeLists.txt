norm_add_unittest(NormCompilerTests DiskCacheTest.cpp MLIR LINK NormCompiler)
