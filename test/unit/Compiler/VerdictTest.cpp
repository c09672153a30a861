//===- VerdictTest.cpp - Kernels behind ranks that disagree ---------------===//

#include "Compiler/Program.h"
#include "Runtime/Collectives/Transport.h"
#include "Runtime/Simulator.h"
#include "norm/Compiler/Executable.h"

#include "llvm/Support/FormatVariadic.h"

#include <gmock/gmock.h>

#include <barrier>
#include <thread>

using namespace mlir::norm;
using namespace testing;

static constexpr const char *kLayer = R"(
  !x = tensor<1x2x{0}>
  !c = tensor<2x{0}>
  func.func @main(%x: !x, %rm: !c, %rv: !c) -> (!x, !c, !c, tensor<i64>) {{
    %world = norm.world
    %y, %m, %v, %n = norm.sync_batch_norm %x over %world : !x
    %f = arith.constant dense<0.5> : tensor<{0}>
    %new:2 = norm.update_running running(%rm, %rv : !c, !c)
        batch(%m, %v, %n : !c) factor(%f : tensor<{0}>)
    return %y, %new#0, %new#1, %n : !x, !c, !c, tensor<i64>
  })";

namespace {
/// A simulated GPU whose events stay pending while it is `busy`, as if the host
/// had run ahead.
class BusyGPU final : public NormDevice {
public:
  std::string_view getChip() const override { return gpu->getChip(); }
  NormStatus allocate(size_t bytes, void **memory) override {
    return gpu->allocate(bytes, memory);
  }
  void deallocate(void *memory) override { gpu->deallocate(memory); }
  NormStatus copyToDevice(void *to, const void *from, size_t bytes,
                          void *stream) override {
    return gpu->copyToDevice(to, from, bytes, stream);
  }
  NormStatus copyToHost(void *to, const void *from, size_t bytes,
                        void *stream) override {
    return gpu->copyToHost(to, from, bytes, stream);
  }
  NormStatus synchronize(void *) override { return NORM_SUCCESS; }
  NormStatus zero(void *memory, size_t bytes, void *stream) override {
    return gpu->zero(memory, bytes, stream);
  }
  NormStatus launch(NormKernel &kernel, const NormGrid &grid, void **parameters,
                    void *stream) override {
    return gpu->launch(kernel, grid, parameters, stream);
  }
  NormStatus countResidentBlocks(NormKernel &kernel, const NormGrid &grid,
                                 void *stream, int64_t &blocks) override {
    return gpu->countResidentBlocks(kernel, grid, stream, blocks);
  }
  void unload(NormModule &module) override { gpu->unload(module); }
  NormStatus queryEvent(void *, bool &done) override {
    done = !busy;
    return NORM_SUCCESS;
  }

  template <typename T>
  void *put(const std::vector<T> &values) {
    void *memory = nullptr;
    size_t bytes = values.size() * sizeof(T);
    EXPECT_EQ(allocate(bytes, &memory), NORM_SUCCESS);
    EXPECT_EQ(copyToDevice(memory, values.data(), bytes, {}), NORM_SUCCESS);
    return memory;
  }
  template <typename T>
  std::vector<T> take(const void *memory, size_t count) {
    std::vector<T> values(count);
    EXPECT_EQ(copyToHost(values.data(), memory, count * sizeof(T), {}),
              NORM_SUCCESS);
    return values;
  }

  bool busy = false;

private:
  std::unique_ptr<NormDevice> gpu =
      sim::Simulator::create(*findChip("sm_90"), /*seed=*/0);
};

struct Meeting {
  std::barrier<> barrier{2};
  std::array<std::vector<double>, 2> frames;
};

struct Rank {
  Meeting &meeting;
  int number;
  BusyGPU gpu{};
};

template <typename Float>
class Verdict : public Test {};
} // namespace

static const char *sumFrames(void *user, double *values, int64_t count,
                             void *) {
  auto &[meeting, number, gpu] = *static_cast<Rank *>(user);
  std::vector<double> sums = meeting.frames[number] =
      gpu.take<double>(values, count);
  meeting.barrier.arrive_and_wait();
  const std::vector<double> &other = meeting.frames[1 - number];
  bool isAlike = other.size() == sums.size();
  if (isAlike)
    std::ranges::transform(sums, other, sums.begin(), std::plus());
  meeting.barrier.arrive_and_wait();
  gpu.copyToDevice(values, sums.data(), count * sizeof(double), {});
  return isAlike ? nullptr : "the lengths differ";
}

template <typename Float>
static void runRank(const CompiledProgram &program, Meeting &meeting,
                    int number) {
  Rank rank{meeting, number};
  BusyGPU &gpu = rank.gpu;
  NormTransport transport{};
  transport.size = sizeof transport;
  transport.user = &rank;
  transport.rank = number;
  transport.ranks = 2;
  transport.enqueueAllReduce = sumFrames;
  transport.enqueueAllGather = [](void *, const void *, void *, int64_t,
                                  void *) { return "no gather is needed"; };
  auto world = runtime::openTransport(transport);
  auto executable = cantFail(Executable::load(program, &gpu));
  const Executable::Function &function = executable->getFunctions().front();

  using Floats = std::vector<Float>;
  int64_t data[] = {1, 2}, channels[] = {2};
  auto put = [&](Float value) { return gpu.put(Floats(2, value)); };
  std::array<NormValue, 7> values = {{{put(number ? 6 : 2), data},
                                      {put(10), channels},
                                      {put(20), channels},
                                      {put(0), data},
                                      {put(0), channels},
                                      {put(0), channels},
                                      {gpu.put(std::vector<int64_t>(1)), {}}}};
  NormContext context{};
  context.device = &gpu;
  context.world = world.get();
  gpu.allocate(cantFail(function.query(values)), &context.workspace);
  // Gives y, the new running mean and variance, and the count.
  auto call = [&](const char *layer) {
    world->setLayerName(layer);
    EXPECT_EQ(toString(function.run(context, values)), "");
    auto get = [&](int place) {
      return gpu.take<Float>(values[place].data, 2).back();
    };
    return std::tuple(get(3), get(4), get(5),
                      gpu.take<int64_t>(values[6].data, 1).front());
  };

  auto merged = FieldsAre(Not(IsNan()), 7, 12, 2);
  for (bool busy : {false, true}) {
    gpu.busy = busy;
    for (const char *layer : {"a", "b", "c"})
      EXPECT_THAT(call(layer), merged);
  }
  // The ranks agree on "c" again, but its input would be NaN.
  auto untouched = FieldsAre(IsNan(), 10, 20, -1);
  for (const char *layer : {number ? "b" : "a", number ? "a" : "b", "c", "c"})
    EXPECT_THAT(call(layer), untouched);
  gpu.busy = false;
  EXPECT_THAT(toString(toError(world->synchronize())),
              AllOf(HasSubstr("statistics of the layer 'a'"),
                    HasSubstr("statistics of the layer 'b'")));
}

using FloatTypes = Types<float, double>;
TYPED_TEST_SUITE(Verdict, FloatTypes);

TYPED_TEST(Verdict, KeepsTheRunningStatisticsUntilTheHostLearnsOfIt) {
  CompileOptions options;
  options.target = Target::CUDASim;
  std::string text =
      llvm::formatv(kLayer, sizeof(TypeParam) == 4 ? "f32" : "f64");
  CompiledProgram program = cantFail(
      compile(cantFail(Program::parse(text, "test"))->getModule(), options));
  Meeting meeting;
  auto run = [&](int number) { runRank<TypeParam>(program, meeting, number); };
  std::jthread first(run, 0), second(run, 1);
}
