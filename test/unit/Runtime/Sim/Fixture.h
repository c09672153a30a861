//===- Fixture.h - Running LLVM IR on the simulator -------------*- C++ -*-===//

#ifndef NORM_TEST_UNIT_RUNTIME_SIM_FIXTURE_H
#define NORM_TEST_UNIT_RUNTIME_SIM_FIXTURE_H

#include "Runtime/Simulator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <set>
#include <string>
#include <vector>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace mlir::norm::sim {

/// A kernel `@k(ptr %x, ptr %y)`. Its body starts in the block `%entry`, and
/// can use the i32 values `%tid`, `%bid`, `%lane` and `%id`, the thread's
/// number in the grid.
struct Source {
  std::string body;
  std::string globals = {};
  std::string attributes = {};
};

/// Methods that can fail return the message, which is empty on success.
class SimulatorTest : public testing::Test {
protected:
  SimulatorTest();
  ~SimulatorTest() override;

  /// Replaces the device. `x` gets 64 KB of zeros, and `y` as many unwritten.
  void reset(uint64_t seed, size_t memoryBytes = kDefaultMemoryBytes);

  std::string compile(const Source &source);
  std::string launch(int64_t blocks, int64_t threads, int64_t sharedBytes = 0);
  std::string launch(const NormGrid &grid);
  /// Compiles, then launches.
  std::string run(const Source &source, int64_t blocks = 1,
                  int64_t threads = 32, int64_t sharedBytes = 0);
  /// The outcomes of many launches, each in another order.
  std::set<std::string> runOften(const Source &source, int64_t blocks,
                                 int64_t threads);
  std::set<std::string> runOften(const Source &source, const NormGrid &grid);
  /// The counts of a launch that must succeed.
  Counts count(const Source &source, int64_t blocks = 1, int64_t threads = 32);

  void *allocate(size_t bytes);
  template <typename T>
  void *upload(const std::vector<T> &values) {
    size_t bytes = values.size() * sizeof(T);
    void *memory = allocate(bytes);
    EXPECT_EQ(device->copyToDevice(memory, values.data(), bytes, nullptr),
              NORM_SUCCESS);
    return memory;
  }
  template <typename T>
  std::vector<T> download(const void *memory, size_t size) {
    std::vector<T> values(size);
    EXPECT_EQ(
        device->copyToHost(values.data(), memory, size * sizeof(T), nullptr),
        NORM_SUCCESS);
    return values;
  }

  std::unique_ptr<Simulator> device;
  NormModule module = {};
  NormKernel kernel = {&module, "k", "", "dd", nullptr};
  void *x = nullptr;
  void *y = nullptr;
  /// Compile for the oldest CPU of the host's kind, and not for the host's own.
  bool useBaselineCPU = false;

private:
  std::unique_ptr<llvm::orc::LLJIT> jit;
};

/// Each thread copies one value of `type` from `x` to `y`.
Source copy(const std::string &type, int alignment);

/// Runs `code` where the i32 `value` is `which`.
std::string only(const std::string &value, int which, const std::string &code);

inline auto isRace(const std::string &access, const std::string &rival) {
  return testing::AllOf(testing::HasSubstr(access),
                        testing::HasSubstr("in a race with a " + rival));
}

inline void *advance(void *pointer, ptrdiff_t bytes) {
  return static_cast<char *>(pointer) + bytes;
}

inline const std::string kBarrier =
    "\ncall void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)\n";
inline const std::string kRead = "\nload i32, ptr %x\n";
inline const std::string kWrite = "\nstore i32 1, ptr %x\n";
inline const std::string kWriteShared =
    "\nstore i32 1, ptr addrspace(3) @tile\n";
inline const std::string kExit = "ret void\nunused:";
inline const std::string kSharedTile =
    "@tile = internal addrspace(3) global [2048 x i32] undef, align 16\n";

void PrintTo(const Counts &counts, std::ostream *stream); // NOLINT(*-naming)

} // namespace mlir::norm::sim

#endif // NORM_TEST_UNIT_RUNTIME_SIM_FIXTURE_H
