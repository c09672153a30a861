//===- ReferenceTest.cpp - Tests of the reference -------------------------===//
//
// Expected values and allowances are worked out by hand from the formulas. Each
// test also shows that a result just outside the allowance is caught.
//
//===----------------------------------------------------------------------===//

#include "Reference/Reference.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Parser/Parser.h"
#include "norm/InitAll.h"
#include "llvm/Support/FormatVariadic.h"

#include <gmock/gmock.h>

#include <cmath>

using namespace mlir;
using namespace mlir::norm;
using llvm::cantFail;
using llvm::Expected;
using testing::HasSubstr;

namespace {
using Arrays = std::vector<std::vector<double>>;

constexpr double kU = 0x1p-23;

class Reference : public testing::Test {
protected:
  Reference() {
    DialectRegistry registry;
    registerAllDialects(registry);
    context.appendDialectRegistry(registry);
  }

  /// @main has static types.
  void load(StringRef text) {
    module = parseSourceString<ModuleOp>(text, &context, "test.mlir");
    ASSERT_TRUE(module);
  }

  Expected<std::vector<Deviation>> tryCompare(const Arrays &arguments,
                                              const Arrays &results) {
    auto function = module->lookupSymbol<func::FuncOp>("main");
    std::vector<HostTensor> in = build(function.getArgumentTypes(), arguments);
    std::vector<HostTensor> out = build(function.getResultTypes(), results);
    auto address = [](const HostTensor &tensor) { return &tensor; };
    return compareWithReference(function, llvm::map_to_vector(in, address),
                                llvm::map_to_vector(out, address), allGather);
  }

  Deviation compare(const Arrays &arguments, const Arrays &results,
                    size_t result = 0) {
    return cantFail(tryCompare(arguments, results))[result];
  }

  bool accepts(const Arrays &arguments, const Arrays &results) {
    return llvm::all_of(cantFail(tryCompare(arguments, results)),
                        [](const Deviation &deviation) {
                          return deviation.meetsContract() &&
                                 deviation.unbounded == 0;
                        });
  }

  std::function<Expected<std::string>(StringRef)> allGather =
      [](StringRef message) { return message.str(); };

private:
  static std::vector<HostTensor> build(TypeRange types, const Arrays &arrays) {
    std::vector<HostTensor> tensors;
    for (auto [type, values] : llvm::zip_equal(types, arrays)) {
      Type element = getElementTypeOrSelf(type);
      HostTensor &tensor = tensors.emplace_back(cantFail(HostTensor::allocate(
          element.isF16()                  ? ElementType::F16
          : isa<Float8E4M3FNType>(element) ? ElementType::F8E4M3FN
          : element.isF32()                ? ElementType::F32
          : element.isF64()                ? ElementType::F64
          : element.isInteger(1)           ? ElementType::I1
                                           : ElementType::I64,
          cast<ShapedType>(type).getShape())));
      for (int64_t i = 0; i < tensor.getNumElements(); ++i)
        tensor.set(i, values[i % values.size()]);
    }
    return tensors;
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

constexpr StringLiteral kBatchNorm = R"(
  func.func @main(%x: tensor<2x2xf32>, %g: tensor<2xf32>, %b: tensor<2xf32>)
      -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<i64>) {
    %y:4 = norm.batch_norm %x scale(%g : tensor<2xf32>) bias(%b : tensor<2xf32>)
        epsilon(0.25) epsilon_mode(max) : tensor<2x2xf32>
    return %y#0, %y#1, %y#2, %y#3
        : tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<i64>
  })";
} // namespace

TEST_F(Reference, BatchNormHasTheContractsAllowances) {
  load(kBatchNorm);
  // Channel 0 has mean 10 and variance 4. Channel 1's variance is below
  // epsilon.
  Arrays arguments = {{8, -0.25, 12, 0.25}, {3, 1}, {0.5, 0}};
  EXPECT_TRUE(
      accepts(arguments, {{-2.5, -0.5, 3.5, 0.5}, {10, 0}, {4, 0.0625}, {2}}));

  Arrays wrong = {{-2.5, -0.5, 3.501, 0.5}, {10.001, 0}, {4.001, 0.0625}, {3}};
  double t = kU * (64 + 4 * 10 * 0.5);
  Deviation y = compare(arguments, wrong);
  EXPECT_FALSE(y.meetsContract());
  EXPECT_EQ(y.worst.index, 2);
  EXPECT_EQ(y.worst.expected, 3.5);
  EXPECT_NEAR(y.largestError, 0.001, 1e-6);
  EXPECT_NEAR(y.worst.allowance, t * 3 * 2 + 2 * kU * 0.5 + kU, 1e-15);
  EXPECT_NEAR(compare(arguments, wrong, 1).worst.allowance, t * 2 + 4 * kU,
              1e-15);
  EXPECT_NEAR(compare(arguments, wrong, 2).worst.allowance, t * 4 + 2 * kU,
              1e-15);
  EXPECT_EQ(compare(arguments, wrong, 3).worstRatio, INFINITY);
}

TEST_F(Reference, EqualValuesAllowNoError) {
  load(kBatchNorm);
  Arrays arguments = {{1e10}, {2}, {0.3}};
  EXPECT_TRUE(accepts(arguments, {{0.3}, {1e10}, {0}, {2}}));
  EXPECT_FALSE(accepts(arguments, {{0.3 + kU}, {1e10}, {0}, {2}}));
  EXPECT_FALSE(accepts(arguments, {{0.3}, {1e10 + 1024}, {0}, {2}}));
  EXPECT_FALSE(accepts(arguments, {{0.3}, {1e10}, {1e-20}, {2}}));
}

TEST_F(Reference, AVarianceIsNeverNegative) {
  load(kBatchNorm);
  Arrays arguments = {{0, 0, 1e-6, 1e-6}, {0}, {0}};
  EXPECT_TRUE(accepts(arguments, {{0}, {5e-7}, {1e-9}, {2}}));
  EXPECT_FALSE(accepts(arguments, {{0}, {5e-7}, {-1e-9}, {2}}));
}

TEST_F(Reference, AnInfinitySpoilsOnlyItsStatistic) {
  load(kBatchNorm);
  Arrays arguments = {{1, 1, INFINITY, 3}, {1}, {0}};
  EXPECT_TRUE(
      accepts(arguments, {{NAN, -1, NAN, 1}, {INFINITY, 2}, {NAN, 1}, {2}}));
  EXPECT_FALSE(accepts(arguments, {{0, -1, NAN, 1}, {NAN, 2}, {NAN, 1}, {2}}));
  EXPECT_FALSE(accepts(arguments, {{NAN}, {NAN, 2}, {NAN, 1}, {2}}));
}

TEST_F(Reference, CountsWhatIsOutsideTheContract) {
  load(kBatchNorm);
  Deviation y = compare({{-1e30, 1, 1e30, 3}, {1}, {0}},
                        {{0, -1, 0, 1}, {0, 2}, {INFINITY, 1}, {2}});
  EXPECT_TRUE(y.meetsContract());
  EXPECT_EQ(y.unbounded, 2);
}

TEST_F(Reference, GroupNormGroupsAdjacentChannels) {
  load(R"(
    func.func @main(%x: tensor<1x2x4xf16>, %g: tensor<4xf64>)
        -> (tensor<1x2x4xf16>, tensor<1x2xf32>) {
      %y:3 = norm.group_norm %x groups(2) channel_axis(2) epsilon(0.0)
          scale(%g : tensor<4xf64>) : tensor<1x2x4xf16>
      return %y#0, %y#2 : tensor<1x2x4xf16>, tensor<1x2xf32>
    })");
  Arrays arguments = {{1, 3, 300, 300, 3, 1, -300, -300}, {1, 2, 3, 4}};
  EXPECT_TRUE(accepts(arguments, {{-1, 2, 3, 4, 1, -2, -3, -4}, {1, 90000}}));
  EXPECT_FALSE(
      accepts(arguments, {{-1, 2, 3 + 0x1p-9, 4, 1, -2, -3, -4}, {1, 90000}}));
}

TEST_F(Reference, LongSumsOfF64StayExact) {
  load(R"(
    func.func @main(%x: tensor<3000000xf64>) -> (tensor<f64>, tensor<f64>) {
      %y:4 = norm.batch_norm %x feature_axes([]) : tensor<3000000xf64>
      return %y#1, %y#2 : tensor<f64>, tensor<f64>
    })");
  EXPECT_LT(compare({{-0.1, 0.1}}, {{0}, {0.1 * 0.1}}, 1).worstRatio, 0.01);
}

TEST_F(Reference, SynchronizesAndUpdatesRunningStatistics) {
  constexpr const char *kProgram = R"(
    !x = tensor<{0}x1xf32>
    !s = tensor<1xf32>
    func.func @main(%x: !x, %one: !s) -> (!s, !s, !s, tensor<i64>) {{
      %world = norm.world
      %f = arith.constant dense<0.1> : tensor<f32>
      %y, %m, %v, %n = norm.sync_batch_norm %x over %world : !x
      %new:2 = norm.update_running running(%one, %one : !s, !s)
          batch(%m, %v, %n : !s) factor(%f : tensor<f32>) unbiased
      return %m, %v, %new#1, %n : !s, !s, !s, tensor<i64>
    })";
  std::vector<std::string> sent;
  allGather = [&](StringRef message) { return sent.emplace_back(message); };
  load(llvm::formatv(kProgram, 0).str());
  EXPECT_TRUE(accepts({{}, {1}}, {{0}, {0}, {1}, {0}}));
  sent.clear();
  load(llvm::formatv(kProgram, 1).str());
  EXPECT_TRUE(accepts({{1}, {1}}, {{1}, {0}, {0.9}, {1}}));

  size_t next = 0;
  allGather = [&](StringRef message) {
    return sent[next++ % sent.size()] + message.str();
  };
  load(llvm::formatv(kProgram, 3).str());
  EXPECT_TRUE(accepts({{2, 3, 6}, {1}}, {{3}, {3.5}, {1.3666667}, {4}}));
  EXPECT_FALSE(accepts({{2, 3, 6}, {1}}, {{3}, {3.5}, {1.36668}, {4}}));
}

TEST_F(Reference, MasksAndMergesMoments) {
  load(R"(
    !s = tensor<f32>
    func.func @main(%x: tensor<3xf32>, %keep: tensor<3xi1>)
        -> (tensor<i64>, !s, !s) {
      %world = norm.world
      %m:3 = norm.moments %x axes([0]) mask(%keep : tensor<3xi1>) : tensor<3xf32>
      %all:3 = norm.all_reduce moments(%m#0, %m#1, %m#2) over %world
          : tensor<i64>, !s, !s
      return %all#0, %all#1, %all#2 : tensor<i64>, !s, !s
    })");
  allGather = [](StringRef message) { return (message + message).str(); };
  EXPECT_TRUE(accepts({{1, NAN, 5}, {1, 0, 1}}, {{4}, {3}, {16}}));
  EXPECT_FALSE(accepts({{1, NAN, 5}, {1, 0, 1}}, {{4}, {3}, {16.002}}));
}

TEST_F(Reference, GradientsHaveTheContractsAllowances) {
  load(R"(
    !s = tensor<f32>
    !x = tensor<5xf32>
    func.func @main(%dy: !x, %x: !x, %m: !s, %v: !s, %g: !s, %k: tensor<5xi1>)
        -> (!x, !s, !s) {
      %d:3 = norm.batch_norm_grad %dy, %x mean(%m : !s) variance(%v : !s)
          feature_axes([]) scale(%g : !s) mask(%k : tensor<5xi1>) epsilon(0.0) : !x
      return %d#0, %d#1, %d#2 : !x, !s, !s
    })");
  Arrays arguments = {{1, 3, -2, 10, NAN}, {-2, -2, 2, 2, NAN}, {0}, {4}, {2},
                      {1, 1, 1, 1, 0}};
  EXPECT_TRUE(accepts(arguments, {{-1, 1, -6, 6, 0}, {4}, {12}}));
  EXPECT_FALSE(accepts(arguments, {{-1, 1, -6, 6, 1e-30}, {4}, {12}}));

  // r is 0.5 and g is 20 there. Both mean|g| and mean|g * xhat| are 8.
  Arrays wrong = {{-1, 1, -6, 6.001, 0}, {4.001}, {12.001}};
  EXPECT_FALSE(accepts(arguments, wrong));
  EXPECT_NEAR(compare(arguments, wrong).worst.allowance,
              (64 * 0.5 * (20 + 8 + 8) + 2) * kU, 1e-15);
  EXPECT_NEAR(compare(arguments, wrong, 1).worst.allowance, (64 * 16 + 2) * kU,
              1e-15);
  EXPECT_NEAR(compare(arguments, wrong, 2).worst.allowance, (64 * 16 + 4) * kU,
              1e-15);
}

TEST_F(Reference, SumsAreHeldToTheirMagnitudes) {
  load(R"(
    func.func @main(%x: tensor<3xf32>) -> (tensor<f32>, tensor<3xf32>) {
      %comm = norm.world
      %sum = norm.sum %x axes([0]) : tensor<3xf32>
      %all = norm.all_reduce sum(%x) over %comm : tensor<3xf32>
      return %sum, %all : tensor<f32>, tensor<3xf32>
    })");
  allGather = [](StringRef message) { return (message + message).str(); };
  Arrays arguments = {{1, -2, 5}}, wrong = {{4.001}, {2, -4, 10.001}};
  EXPECT_TRUE(accepts(arguments, {{4}, {2, -4, 10}}));
  EXPECT_FALSE(accepts(arguments, wrong));
  EXPECT_NEAR(compare(arguments, wrong).worst.allowance, (32 * 8 + 2) * kU,
              1e-15);
  EXPECT_NEAR(compare(arguments, wrong, 1).worst.allowance, (32 * 10 + 4) * kU,
              1e-15);
}

TEST_F(Reference, KnowsRMSNormAndTheFisherBlock) {
  load(R"(
    !x = tensor<2x1xf32>
    func.func @main(%dy: !x, %x: !x) -> (!x, tensor<f32>, tensor<2x2xf32>) {
      %y:2 = norm.rms_norm %x first_axis(0) epsilon(0.0) : !x
      %f = norm.batch_norm_fisher %dy, %x epsilon(0.0) : !x
      return %y#0, %y#1, %f : !x, tensor<f32>, tensor<2x2xf32>
    })");
  // G is 2 * [[-3, 3], [5, 5]].
  Arrays arguments = {{3, 5}, {1, 7}};
  EXPECT_TRUE(accepts(arguments, {{0.2, 1.4}, {25}, {68, 32, 32, 68}}));
  Arrays wrong = {{0.2, 1.4001}, {25.001}, {68, 32.01, 32, 68}};
  for (size_t result : {0, 1, 2})
    EXPECT_FALSE(compare(arguments, wrong, result).meetsContract());
}

TEST_F(Reference, CarriesAllowancesThroughNeighbours) {
  load(R"(
    #id = affine_map<(i) -> (i)>
    !t = tensor<2xf32>
    func.func private @silu(%x: !t) -> !t {
      %one = arith.constant 1.0 : f32
      %empty = tensor.empty() : !t
      %y = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
          ins(%x : !t) outs(%empty : !t) {
      ^bb0(%a: f32, %out: f32):
        %n = arith.negf %a : f32
        %e = math.exp %n : f32
        %d = arith.addf %e, %one : f32
        %q = arith.divf %a, %d : f32
        linalg.yield %q : f32
      } -> !t
      return %y : !t
    }
    func.func @main(%x: !t, %residual: !t) -> (!t, !t, !t) {
      %zero = arith.constant dense<0.0> : !t
      %sum = linalg.add ins(%x, %residual : !t, !t) outs(%zero : !t) -> !t
      %y:4 = norm.batch_norm %sum feature_axes([]) epsilon(0.0) : !t
      %relu = arith.maximumf %y#0, %zero : !t
      %silu = call @silu(%y#0) : (!t) -> !t
      %z:4 = norm.batch_norm %silu feature_axes([]) epsilon(0.0) : !t
      return %relu, %silu, %z#0 : !t, !t, !t
    })");
  Arrays arguments = {{-1, 1}, {0.1, -0.1}};
  double low = -1 / (1 + std::exp(1)), high = 1 / (1 + std::exp(-1));
  double near = 120 * kU;
  EXPECT_TRUE(accepts(arguments,
                      {{0, 1 + near}, {low, high + near}, {-1, 1 + 3 * near}}));
  EXPECT_FALSE(accepts(arguments, {{1e-30, 1}, {low, high}, {-1, 1}}));
  EXPECT_FALSE(accepts(arguments, {{0, 1 + 2 * near}, {low, high}, {-1, 1}}));
  EXPECT_FALSE(accepts(arguments, {{0, 1}, {low, high + 2 * near}, {-1, 1}}));
  EXPECT_FALSE(accepts(arguments, {{0, 1}, {low, high}, {-1, 1.001}}));
  // A ReLU must let a NaN through.
  EXPECT_TRUE(accepts({{NAN, 1}, {0}}, {{NAN}, {NAN}, {NAN}}));
  EXPECT_FALSE(accepts({{NAN, 1}, {0}}, {{0}, {NAN}, {NAN}}));
}

TEST_F(Reference, AdmitsEitherBranchOfACloseComparisonOnly) {
  load(R"(
    !t = tensor<3xf32>
    func.func @main(%x: !t) -> !t {
      %zero = arith.constant dense<0.0> : !t
      %five = arith.constant dense<5.0> : !t
      %y:4 = norm.batch_norm %x feature_axes([]) : !t
      %positive = arith.cmpf ogt, %y#0, %zero : !t
      %step = arith.select %positive, %five, %zero : tensor<3xi1>, !t
      return %step : !t
    })");
  EXPECT_TRUE(accepts({{1, 2, 3}}, {{0, 0, 5}}));
  EXPECT_TRUE(accepts({{1, 2, 3}}, {{0, 5, 5}}));
  EXPECT_FALSE(accepts({{1, 2, 3}}, {{5, 0, 5}}));
}

TEST_F(Reference, CastsRoundOnceAndOverflow) {
  load(R"(
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf16> {
      %y = arith.truncf %x : tensor<2xf32> to tensor<2xf16>
      return %y : tensor<2xf16>
    })");
  EXPECT_TRUE(accepts({{1.0003, -1e6}}, {{1, -INFINITY}}));
  EXPECT_FALSE(accepts({{1.0003, -1e6}}, {{1 + 0x1p-10, -INFINITY}}));
  EXPECT_FALSE(accepts({{1.0003, -1e6}}, {{1, -65504}}));
}

TEST_F(Reference, FollowsReshapesMapsAndReductions) {
  load(R"(
    func.func @main(%x: tensor<4xf32>, %w: tensor<2xf32>) -> tensor<2xf32> {
      %c0 = arith.constant 0 : index
      %dynamic = tensor.cast %x : tensor<4xf32> to tensor<?xf32>
      %size = tensor.dim %dynamic, %c0 : tensor<?xf32>
      %empty = tensor.empty(%size) : tensor<?xf32>
      %scaled = linalg.generic {iterator_types = ["parallel"], indexing_maps = [
          affine_map<(i) -> (i)>, affine_map<(i) -> (i floordiv 2)>,
          affine_map<(i) -> (i)>]}
          ins(%dynamic, %w : tensor<?xf32>, tensor<2xf32>)
          outs(%empty : tensor<?xf32>) {
      ^bb0(%a: f32, %b: f32, %out: f32):
        %i = linalg.index 0 : index
        %n = arith.index_cast %i : index to i32
        %f = arith.sitofp %n : i32 to f32
        %r = math.fma %a, %b, %f : f32
        linalg.yield %r : f32
      } -> tensor<?xf32>
      %static = tensor.cast %scaled : tensor<?xf32> to tensor<4xf32>
      %square = tensor.expand_shape %static [[0, 1]] output_shape [2, 2]
          : tensor<4xf32> into tensor<2x2xf32>
      %init = arith.constant dense<[100.0, 200.0]> : tensor<2xf32>
      %sums = linalg.reduce {arith.addf} ins(%square : tensor<2x2xf32>)
          outs(%init : tensor<2xf32>) dimensions = [0]
      return %sums : tensor<2xf32>
    })");
  EXPECT_TRUE(accepts({{1, 2, 3, 4}, {1, 10}}, {{133, 246}}));
  EXPECT_FALSE(accepts({{1, 2, 3, 4}, {1, 10}}, {{133, 246.001}}));
}

TEST_F(Reference, NamesAnOpThatItCannotEvaluate) {
  load(R"(func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = math.tan %x : tensor<2xf32>
    return %y : tensor<2xf32>
  })");
  EXPECT_THAT(
      toString(tryCompare({{0}}, {{0}}).takeError()),
      HasSubstr("test.mlir:2:10: the reference cannot evaluate 'math.tan'"));
}

TEST_F(Reference, AFloat8HasTwoNeighboursOnlyNearATie) {
  load(R"(
    func.func @main(%x: tensor<1xf32>, %s: tensor<1xf32>) -> tensor<1xf8E4M3FN> {
      %y = arith.divf %x, %s : tensor<1xf32>
      %q = arith.truncf %y : tensor<1xf32> to tensor<1xf8E4M3FN>
      return %q : tensor<1xf8E4M3FN>
    })");
  auto admits = [&](double x, double q) {
    return accepts({{x}, {0.1}}, {{q}});
  };
  EXPECT_TRUE(admits(0.10625, 1));
  EXPECT_TRUE(admits(0.10625, 1.125));
  EXPECT_TRUE(admits(0.10626, 1.125));
  EXPECT_FALSE(admits(0.10626, 1));
  // Subnormals do not flush.
  EXPECT_TRUE(admits(0.0004, 0x1p-8));
  EXPECT_FALSE(admits(0.0004, 0));
  // Overflow neither saturates nor comes early.
  EXPECT_TRUE(admits(46.3, 448));
  EXPECT_FALSE(admits(46.3, NAN));
  EXPECT_TRUE(admits(46.5, NAN));
  EXPECT_FALSE(admits(46.5, 448));
}
