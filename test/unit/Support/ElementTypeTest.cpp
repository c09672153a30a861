//===- ElementTypeTest.cpp - Tests of element conversions -----------------===//

#include "norm/Support/ElementType.h"
#include "Support/HostTensor.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace mlir::norm;
using llvm::APFloat;

static APFloat convert(APFloat value, const llvm::fltSemantics &semantics) {
  bool inexact;
  value.convert(semantics, APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

/// Tries every value of the type, and the doubles round every tie.
static void compareWithAPFloat(ElementType type,
                               const llvm::fltSemantics &semantics) {
  unsigned width = APFloat::getSizeInBits(semantics);
  auto decode = [&](uint16_t bits) {
    return convert(APFloat(semantics, llvm::APInt(width, bits)),
                   APFloat::IEEEdouble())
        .convertToDouble();
  };
  for (unsigned pattern = 0; pattern < 1U << width; ++pattern) {
    uint16_t bits = pattern, stored = 0;
    double value = decode(bits);
    if (std::isnan(value)) {
      storeElement(type, &stored, loadElement(type, &bits));
      ASSERT_TRUE(std::isnan(decode(stored)));
      continue;
    }
    ASSERT_EQ(loadElement(type, &bits), value);

    double next = decode(bits + 1);
    double step = std::isfinite(next) ? next - value : value - decode(bits - 1);
    double tie = std::isinf(value) ? value : value + step / 2;
    for (double probe : {value, tie, std::nextafter(tie, 0),
                         std::nextafter(tie, 2 * tie), value * 3}) {
      storeElement(type, &stored, probe);
      ASSERT_EQ(
          stored,
          convert(APFloat(probe), semantics).bitcastToAPInt().getZExtValue())
          << probe;
    }
  }
}

TEST(ElementType, F16RoundsAsAPFloatDoes) {
  compareWithAPFloat(ElementType::F16, APFloat::IEEEhalf());
}

TEST(ElementType, BF16RoundsAsAPFloatDoes) {
  compareWithAPFloat(ElementType::BF16, APFloat::BFloat());
}

TEST(ElementType, Float8RoundsAsAPFloatDoes) {
  compareWithAPFloat(ElementType::F8E4M3FN, APFloat::Float8E4M3FN());
  compareWithAPFloat(ElementType::F8E5M2, APFloat::Float8E5M2());
}

TEST(ElementType, KeepsEveryBitOfAnI64) {
  int64_t from = INT64_MAX - 2, to = 0;
  storeElement(ElementType::I64, &to, loadElement(ElementType::I64, &from));
  EXPECT_EQ(to, from);
}
