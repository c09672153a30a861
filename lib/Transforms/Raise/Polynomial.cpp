//===- Polynomial.cpp - A normal form for scalar formulas -----------------===//

#include "Polynomial.h"

using namespace mlir;
using namespace mlir::norm::symbolic;

//===----------------------------------------------------------------------===//
// Atoms
//===----------------------------------------------------------------------===//

Atom Atom::getElement(Value tensor, const Index &index) {
  return {.kind = Kind::Element, .value = tensor, .number = 1, .index = index};
}

Atom Atom::getRoot(const Polynomial &operand) {
  return {.kind = Kind::Root, .operand = std::make_shared<Polynomial>(operand)};
}

Atom Atom::getMaximum(const Polynomial &operand, double floor) {
  return {.kind = Kind::Maximum,
          .operand = std::make_shared<Polynomial>(operand),
          .floor = floor};
}

Atom Atom::getAverage(ArrayRef<Digit *> digits, int64_t order) const {
  Atom moment = *this;
  moment.kind = Kind::Moment;
  moment.number *= order;
  llvm::append_range(moment.averaged, digits);
  return moment;
}

Digits Atom::getDigits() const {
  Digits digits = subtract(flatten(index), flatten(averaged));
  if (operand)
    for (const Term &term : operand->getTerms())
      for (const Factor &factor : term.factors)
        digits.append(factor.atom.getDigits());
  return digits;
}

namespace {
/// An axis with the names of its averaged digits left out, since only their
/// place matters.
struct Outline {
  /// Null stands for a run of averaged digits.
  Digits digits;
  SmallVector<Size, 2> runs;

  Outline(const Digits &axis, ArrayRef<Digit *> averaged) {
    for (Digit *digit : flatten(axis)) {
      if (!llvm::is_contained(averaged, digit)) {
        digits.push_back(digit);
        continue;
      }
      if (digits.empty() || digits.back()) {
        digits.push_back(nullptr);
        runs.emplace_back();
      }
      runs.back() = runs.back() * digit->size;
    }
  }

  bool operator==(const Outline &other) const {
    // A single run is as long as the axis allows, whatever its size is called.
    return digits == other.digits && (runs.size() <= 1 || runs == other.runs);
  }
};
} // namespace

bool Atom::operator==(const Atom &other) const {
  if (kind != other.kind || value != other.value || number != other.number)
    return false;
  if (operand)
    return floor == other.floor && *operand == *other.operand;
  Digits mine = flatten(averaged), theirs = flatten(other.averaged);
  return llvm::equal(index, other.index, [&](const Digits &a, const Digits &b) {
    return Outline(a, mine) == Outline(b, theirs);
  });
}

//===----------------------------------------------------------------------===//
// Polynomials
//===----------------------------------------------------------------------===//

static void multiply(Term &term, const Factor &factor) {
  auto same = llvm::find_if(term.factors, [&](const Factor &other) {
    return other.atom == factor.atom;
  });
  if (same == term.factors.end())
    return term.factors.push_back(factor);
  same->power += factor.power;
  if (same->power == 0)
    term.factors.erase(same);
}

Polynomial::Polynomial(const Size &size) {
  Term term = {static_cast<double>(size.factor)};
  for (auto [value, axis] : size.unknowns)
    multiply(term, {{Atom::Kind::Unknown, value, axis}});
  add(term);
}

void Polynomial::add(const Term &term) {
  if (term.coefficient == 0)
    return;
  auto same = llvm::find_if(terms, [&](const Term &other) {
    return std::ranges::is_permutation(other.factors, term.factors);
  });
  if (same == terms.end())
    return terms.push_back(term);
  same->coefficient += term.coefficient;
  if (same->coefficient == 0)
    terms.erase(same);
}

double Polynomial::getConstantTerm() const {
  for (const Term &term : terms)
    if (term.factors.empty())
      return term.coefficient;
  return 0;
}

bool Polynomial::isConstant() const {
  return llvm::all_of(terms,
                      [](const Term &term) { return term.factors.empty(); });
}

const Atom *Polynomial::getAtom() const {
  if (terms.size() != 1 || terms[0].coefficient != 1 ||
      terms[0].factors.size() != 1 || terms[0].factors[0].power != 1)
    return nullptr;
  return &terms[0].factors[0].atom;
}

bool Polynomial::contains(function_ref<bool(const Atom &)> predicate) const {
  for (const Term &term : terms)
    for (const auto &[atom, power] : term.factors)
      if (predicate(atom) ||
          (atom.operand && atom.operand->contains(predicate)))
        return true;
  return false;
}

Polynomial Polynomial::operator+(const Polynomial &other) const {
  Polynomial sum = *this;
  for (const Term &term : other.terms)
    sum.add(term);
  return sum;
}

Polynomial Polynomial::operator-(const Polynomial &other) const {
  return *this + other * -1.0;
}

Polynomial Polynomial::operator*(const Polynomial &other) const {
  Polynomial product;
  for (const Term &lhs : terms) {
    for (const Term &rhs : other.terms) {
      Term term = {lhs.coefficient * rhs.coefficient, lhs.factors};
      for (const Factor &factor : rhs.factors)
        multiply(term, factor);
      product.add(term);
    }
  }
  return product;
}

std::optional<Polynomial> Polynomial::invert() const {
  if (terms.size() != 1)
    return std::nullopt;
  Term inverse = {1 / terms[0].coefficient, terms[0].factors};
  for (Factor &factor : inverse.factors)
    factor.power = -factor.power;
  return inverse;
}

bool Polynomial::operator==(const Polynomial &other) const {
  return (*this - other).terms.empty();
}

const Term *
mlir::norm::symbolic::findSecondMoment(const Polynomial &polynomial) {
  for (const Term &term : polynomial.getTerms())
    for (const auto &[atom, power] : term.factors)
      if (atom.kind == Atom::Kind::Moment && atom.number == 2 && power == 1)
        return &term;
  return nullptr;
}
