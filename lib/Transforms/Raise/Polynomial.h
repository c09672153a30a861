//===- Polynomial.h - A normal form for scalar formulas ---------*- C++ -*-===//
//
// Formulas that differ only in how they associate, distribute or cancel have
// the same polynomial.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_TRANSFORMS_RAISE_POLYNOMIAL_H
#define NORM_TRANSFORMS_RAISE_POLYNOMIAL_H

#include "Index.h"

#include <memory>
#include <vector>

namespace mlir::norm::symbolic {

class Polynomial;

/// What a polynomial is made of.
struct Atom {
  enum class Kind : uint8_t {
    /// The `Size::Unknown` of `value` and `number`, or any other scalar.
    Unknown,
    /// `value[index]`.
    Element,
    /// The average of `value[index]` to the power `number`, as the digits in
    /// `averaged` take all their values.
    Moment,
    /// `sqrt(operand)`.
    Root,
    /// `max(operand, floor)`, which keeps a NaN.
    Maximum,
  };

  Kind kind;
  Value value = {};
  int64_t number = 0;
  Index index = {};
  Digits averaged = {};
  std::shared_ptr<const Polynomial> operand = {};
  double floor = 0;

  static Atom getElement(Value tensor, const Index &index);
  static Atom getRoot(const Polynomial &operand);
  static Atom getMaximum(const Polynomial &operand, double floor);
  /// For an element or a moment: averages over `digits` too, raising an element
  /// to the power `order` first.
  Atom getAverage(ArrayRef<Digit *> digits, int64_t order = 1) const;

  /// The digits that the atom's value depends on.
  Digits getDigits() const;
  bool operator==(const Atom &other) const;
};

struct Factor {
  Atom atom;
  /// May be negative, but is not 0.
  int64_t power = 1;

  bool operator==(const Factor &other) const = default;
};

struct Term {
  double coefficient = 1;
  /// No two have the same atom.
  std::vector<Factor> factors = {};
};

class Polynomial {
public:
  Polynomial(double constant = 0) : Polynomial(Term{constant}) {}
  Polynomial(const Atom &atom) : Polynomial(Term{1, {{atom}}}) {}
  Polynomial(const Term &term) { add(term); }
  Polynomial(const Size &size);

  /// No two have the same factors, and none is 0.
  ArrayRef<Term> getTerms() const { return terms; }
  /// The term without factors.
  double getConstantTerm() const;
  bool isConstant() const;
  /// Null unless the polynomial is one atom and nothing else.
  const Atom *getAtom() const;
  /// Whether any atom satisfies `predicate`, those inside others included.
  bool contains(function_ref<bool(const Atom &)> predicate) const;

  Polynomial operator+(const Polynomial &other) const;
  Polynomial operator-(const Polynomial &other) const;
  Polynomial operator*(const Polynomial &other) const;
  /// Nothing unless the polynomial is one term.
  std::optional<Polynomial> invert() const;
  bool operator==(const Polynomial &other) const;

private:
  void add(const Term &term);

  std::vector<Term> terms;
};

/// The first term that has a mean of squares as a factor, or null.
const Term *findSecondMoment(const Polynomial &polynomial);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_POLYNOMIAL_H
