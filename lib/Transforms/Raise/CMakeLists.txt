norm_add_library(NormRaise
  Candidates.cpp
  Expander.cpp
  Formula.cpp
  Idioms.cpp
  Index.cpp
  NearMisses.cpp
  Polynomial.cpp
  Raise.cpp
  SimplifySizes.cpp
  LINK NormDialect NormUtils
)
