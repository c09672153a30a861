//===- SemanticsTest.cpp - Kernels compute what a GPU would ---------------===//

#include "Fixture.h"

#include "llvm/ADT/APFloat.h"

#include <cmath>
#include <functional>
#include <random>

using namespace mlir::norm::sim;
using namespace testing;
using llvm::APFloat;

using Semantics = SimulatorTest;

/// Stores `%r` to the thread's element of `y`.
static std::string storeResult(const std::string &type) {
  return "\n%to = getelementptr " + type + ", ptr %y, i32 %id\nstore " + type +
         " %r, ptr %to\n";
}

TEST_F(Semantics, Shuffles) {
  struct Case {
    std::string mode;
    std::string operands;
    /// The lane that is read, or -1 if it is out of range.
    std::function<int(int)> getSource;
  };
  // The clamp 0x181f, or 0x1800 upwards, makes segments of 8 lanes.
  const Case cases[] = {
      {"bfly", "5, i32 31", [](int lane) { return lane ^ 5; }},
      {"bfly", "8, i32 u0x181f",
       [](int lane) { return lane & 8 ? lane ^ 8 : -1; }},
      {"idx", "3, i32 31", [](int lane) { return 3; }},
      {"idx", "11, i32 u0x181f", [](int lane) { return lane / 8 * 8 + 3; }},
      {"down", "3, i32 u0x181f",
       [](int lane) { return lane % 8 < 5 ? lane + 3 : -1; }},
      {"up", "3, i32 u0x1800",
       [](int lane) { return lane % 8 >= 3 ? lane - 3 : -1; }}};
  for (const Case &test : cases) {
    SCOPED_TRACE(test.mode + " " + test.operands);
    ASSERT_EQ(run({"%pair = call {i32, i1} @llvm.nvvm.shfl.sync." + test.mode +
                   ".i32p(i32 -1, i32 %tid, i32 " + test.operands + R"()
                   %value = extractvalue {i32, i1} %pair, 0
                   %valid = extractvalue {i32, i1} %pair, 1
                   %flipped = xor i32 %value, -1
                   %r = select i1 %valid, i32 %value, i32 %flipped)" +
                   storeResult("i32")},
                  1, 64),
              "");
    std::vector<int> expected;
    for (int thread = 0; thread < 64; ++thread) {
      int source = test.getSource(thread % 32);
      expected.push_back(source < 0 ? ~thread : thread / 32 * 32 + source);
    }
    EXPECT_EQ(download<int>(y, 64), expected);
  }
}

TEST_F(Semantics, ASumOverEachBlock) {
  ASSERT_EQ(run({R"(
      %start = uitofp i32 %id to float
      br label %loop
    loop:
      %step = phi i32 [16, %entry], [%half, %loop]
      %own = phi float [%start, %entry], [%sum, %loop]
      %other = call float @llvm.nvvm.shfl.sync.bfly.f32(
          i32 -1, float %own, i32 %step, i32 31)
      %sum = fadd float %own, %other
      %half = lshr i32 %step, 1
      %more = icmp ne i32 %half, 0
      br i1 %more, label %loop, label %merge
    merge:
      %slot = getelementptr float, ptr addrspace(3) @a, i32 %tid
      store float %sum, ptr addrspace(3) %slot)" +
                     kBarrier + R"(
      %low = load float, ptr addrspacecast (ptr addrspace(3) @b to ptr)
      %high = load float, ptr addrspace(3)
          getelementptr (float, ptr addrspace(3) @b, i32 32)
      %r = fadd float %low, %high)" +
                     storeResult("float"),
                 R"(@a = external addrspace(3) global [0 x i8], align 16
                    @b = external addrspace(3) global [0 x i8], align 16)"},
                3, 64, 256),
            "");
  std::vector<float> expected;
  for (float sum : {2016.0F, 6112.0F, 10208.0F})
    expected.insert(expected.end(), 64, sum);
  EXPECT_EQ(download<float>(y, 192), expected);
}

TEST_F(Semantics, RegistersAndConstants) {
  ASSERT_EQ(
      run({R"(%blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
                    %i = and i32 %lane, 1
                    %p = getelementptr i32, ptr addrspace(4) @c, i32 %i
                    %v = load i32, ptr addrspace(4) %p
                    %r = mul i32 %v, %blocks)" +
               storeResult("i32"),
           "@c = internal addrspace(4) constant [2 x i32] [i32 5, i32 7]"},
          2, 2),
      "");
  EXPECT_THAT(download<int>(y, 4), ElementsAre(10, 14, 10, 14));
}

TEST_F(Semantics, ScalarsAndASecondKernel) {
  // @k's static shared memory is its own, and does not count against @scalars.
  ASSERT_EQ(run({"store i32 0, ptr addrspace(3) @tile", kSharedTile + R"(
    define ptx_kernel void @scalars(bfloat %a, ptr addrspace(1) %y, i64 %b) {
      %count = sitofp i64 %b to bfloat
      %sum = fadd bfloat %a, %count
      %r = fpext bfloat %sum to double
      store double %r, ptr addrspace(1) %y
      ret void
    })"},
                1, 1),
            "");
  uint16_t oneAndAHalf = 0x3fc0;
  int64_t count = -40;
  void *parameters[] = {&oneAndAHalf, static_cast<void *>(&y), &count};
  NormKernel scalars = {&module, "scalars", "", "sds", nullptr};
  ASSERT_EQ(device->launch(scalars, {1, 1, 227 << 10}, parameters, nullptr),
            NORM_SUCCESS);
  EXPECT_THAT(download<double>(y, 1), ElementsAre(-38.5));
  EXPECT_EQ(device->getLaunches().back().kernel, "scalars");
}

TEST_F(Semantics, GatherScatterAndMemoryIntrinsics) {
  x = upload(std::vector<int>{10, 11, 12, 13});
  ASSERT_EQ(run({R"(
    call void @llvm.memset.p0.i64(ptr %y, i8 0, i64 200, i1 0)
    %from = getelementptr i32, ptr %x, <3 x i32> <i32 3, i32 99, i32 1>
    %v = call <3 x i32> @llvm.masked.gather.v3i32.v3p0(<3 x ptr> align 4 %from,
        <3 x i1> <i1 1, i1 0, i1 1>, <3 x i32> splat(i32 5))
    %to = getelementptr i32, ptr %y, <3 x i32> <i32 0, i32 2, i32 3>
    call void @llvm.masked.scatter.v3i32.v3p0(<3 x i32> %v,
        <3 x ptr> align 4 %to, <3 x i1> <i1 1, i1 1, i1 0>)
    %tail = getelementptr i32, ptr %y, i32 4
    call void @llvm.memcpy.p0.p0.i64(ptr %tail, ptr %x, i64 8, i1 0))"},
                1, 1),
            "");
  EXPECT_THAT(download<int>(y, 7), ElementsAre(13, 0, 5, 0, 10, 11, 0));
}

TEST_F(Semantics, ApproximateFunctions) {
  x = upload(std::vector<float>{4});
  ASSERT_EQ(run({R"(%v = load float, ptr %x
                    %a = call float @llvm.nvvm.ex2.approx.ftz.f32(float %v)
                    %b = call float @llvm.nvvm.rsqrt.approx.f(float %a)
                    %c = call float @llvm.nvvm.lg2.approx.f(float %b)
                    %r = call float @llvm.nvvm.rcp.approx.ftz.f(float %c))" +
                 storeResult("float")},
                1, 1),
            "");
  EXPECT_THAT(download<float>(y, 1), ElementsAre(-0.5F));
}

/// A kernel that took this for `arith.truncf` would be wrong where it
/// overflows.
TEST_F(Semantics, Float8PairsSaturate) {
  x = upload(
      std::vector<float>{1.0625, -1.1875, 0x3p-10, -0.0, 1e5, -INFINITY, NAN});
  auto convert = [&](const std::string &type) {
    EXPECT_EQ(run({R"(%from = getelementptr float, ptr %x, i32 %id
                      %v = load float, ptr %from
                      %r = call i16 @llvm.nvvm.ff.to.)" +
                   type + "x2.rn(float 2.0, float %v)" + storeResult("i16")},
                  1, 7),
              "");
    return download<uint16_t>(y, 7);
  };
  EXPECT_THAT(convert("e4m3"), ElementsAre(0x4038, 0x40ba, 0x4002, 0x4080,
                                           0x407e, 0x40fe, 0x407f));
  EXPECT_THAT(convert("e5m2"), ElementsAre(0x403c, 0x40bd, 0x401a, 0x4080,
                                           0x407b, 0x40fb, 0x407f));
}

//===----------------------------------------------------------------------===//
// Narrow floats, against APFloat
//===----------------------------------------------------------------------===//

namespace {
class NarrowFloats
    : public SimulatorTest,
      public WithParamInterface<std::tuple<std::string, /*baseline=*/bool>> {
protected:
  NarrowFloats() { useBaselineCPU = std::get<bool>(GetParam()); }

  APFloat decode(uint16_t bits) { return {format, llvm::APInt(16, bits)}; }

  /// Runs `body`, in which $T is the type, and compares `%r` with `expected`.
  /// Each thread loads `%v` from `inputs`, and gives 8 results.
  template <typename T>
  void check(const std::string &inputType, std::string body,
             const std::vector<T> &inputs,
             const std::vector<APFloat> &expected) {
    body = "%from = getelementptr " + inputType + ", ptr %x, i32 %id\n" +
           "%v = load " + inputType + ", ptr %from\n" + body +
           storeResult("<8 x $T>");
    for (size_t at = 0; (at = body.find("$T")) != std::string::npos;)
      body.replace(at, 2, type);
    x = upload(inputs);
    y = allocate(expected.size() * 2);
    ASSERT_EQ(run({body}, std::ssize(expected) / 256, 32), "");
    std::vector<uint16_t> results = download<uint16_t>(y, expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      APFloat result = decode(results[i]);
      ASSERT_TRUE(expected[i].isNaN() ? result.isNaN()
                                      : result.bitwiseIsEqual(expected[i]))
          << body << "result " << i << " is " << result.convertToDouble()
          << ", not " << expected[i].convertToDouble();
    }
  }

  /// Narrows every tie between neighbours, and the values on either side of it.
  template <typename Wide>
  void checkRounding(const std::string &wide) {
    std::vector<Wide> inputs;
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      double low = decode(bits).convertToDouble();
      double step = decode(bits ^ 1).convertToDouble() - low;
      auto tie = static_cast<Wide>(low + (bits & 1 ? -step : step) / 2);
      inputs.insert(inputs.end(),
                    {static_cast<Wide>(low), tie, std::nextafter(tie, Wide{0}),
                     std::nextafter(tie, 2 * tie)});
    }
    std::vector<APFloat> expected;
    for (Wide input : inputs) {
      bool isInexact = false;
      expected.emplace_back(input).convert(format, kNearest, &isInexact);
    }
    std::string vector = "<8 x " + wide + ">";
    check(vector, "%r = fptrunc " + vector + " %v to <8 x $T>", inputs,
          expected);
  }

  /// Applies `body` to random vectors `%a`, `%b` and `%c`.
  void
  checkArithmetic(const std::string &body,
                  const std::function<APFloat(const APFloat &, const APFloat &,
                                              const APFloat &)> &reference) {
    std::vector<uint16_t> inputs(size_t{3} * 65536);
    // NOLINTNEXTLINE(bugprone-random-generator-seed): a test must repeat.
    std::ranges::generate(inputs, std::mt19937(1));
    std::vector<APFloat> expected;
    for (size_t first = 0; first < inputs.size(); first += 24)
      for (size_t i = first; i < first + 8; ++i)
        expected.push_back(reference(decode(inputs[i]), decode(inputs[i + 8]),
                                     decode(inputs[i + 16])));
    check("[3 x <8 x $T>]",
          R"(%a = extractvalue [3 x <8 x $T>] %v, 0
                               %b = extractvalue [3 x <8 x $T>] %v, 1
                               %c = extractvalue [3 x <8 x $T>] %v, 2
                               )" +
              body,
          inputs, expected);
  }

  static constexpr auto kNearest = APFloat::rmNearestTiesToEven;
  std::string type = std::get<std::string>(GetParam());
  const llvm::fltSemantics &format =
      type == "half" ? APFloat::IEEEhalf() : APFloat::BFloat();
};
} // namespace

TEST_P(NarrowFloats, RoundOnceToNearestEven) {
  checkRounding<float>("float");
  checkRounding<double>("double");
}

TEST_P(NarrowFloats, RoundAfterEachOperation) {
  checkArithmetic(R"(%product = fmul <8 x $T> %a, %b
                     %r = fadd <8 x $T> %product, %c)",
                  [](auto &a, auto &b, auto &c) { return a * b + c; });
}

TEST_P(NarrowFloats, FuseWithOneRounding) {
  checkArithmetic(
      "%r = call <8 x $T> @llvm.fma(<8 x $T> %a, <8 x $T> %b, <8 x $T> %c)",
      [](auto a, auto &b, auto &c) {
        a.fusedMultiplyAdd(b, c, kNearest);
        return a;
      });
}

TEST_P(NarrowFloats, CompareAndSelect) {
  checkArithmetic(R"(%less = fcmp olt <8 x $T> %a, %b
                     %s = select <8 x i1> %less, <8 x $T> %c,
                                                 <8 x $T> splat($T 1.0)
                     %r = call <8 x $T> @llvm.maximum(<8 x $T> %s, <8 x $T> %a))",
                  [&](auto &a, auto &b, auto &c) {
                    return llvm::maximum(a < b ? c : APFloat(format, 1), a);
                  });
}

INSTANTIATE_TEST_SUITE_P(
    , NarrowFloats,
    Combine(Values(std::string("half"), std::string("bfloat")), Bool()),
    [](const auto &info) {
      return std::get<std::string>(info.param) +
             (std::get<bool>(info.param) ? "OnBaseline" : "OnHost");
    });
