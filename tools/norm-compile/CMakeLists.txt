norm_add_tool(norm-compile norm-compile.cpp LINK NormCommand NormCompiler)
