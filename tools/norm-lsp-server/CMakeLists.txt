norm_add_tool(norm-lsp-server norm-lsp-server.cpp LINK NormInitAll)
