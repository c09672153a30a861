norm_add_tool(norm-run
  Call.cpp
  Inputs.cpp
  Job.cpp
  Options.cpp
  RandomInputs.cpp
  Ranks.cpp
  Report.cpp
  norm-run.cpp

  LINK
  NormCommand
  NormCompiler
  NormReference
)
