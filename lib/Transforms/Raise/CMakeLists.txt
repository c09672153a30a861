norm_add_library(NormRaise
  Candidates.cpp
  Expander.cpp
  Formula.cpp
  Idioms.cpp
  Index.cpp
  Polynomial.cpp
  Raise.cpp
  LINK NormDialect NormUtils
)
