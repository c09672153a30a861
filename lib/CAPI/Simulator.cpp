//===- Simulator.cpp - The C API's simulated devices ----------------------===//
//
// The rest of norm-c/Context.h is in the runtime. Only the JIT makes code that
// a simulator can run.
//
//===----------------------------------------------------------------------===//

#include "Runtime/Simulator.h"

#include "../Runtime/Results.h"
#include "norm-c/Context.h"

using namespace mlir::norm;
using namespace mlir::norm::runtime;

NormStatus normDeviceCreateSimulator(const char *chip, uint64_t seed,
                                     NormDevice **device) {
  *device = nullptr;
  std::string_view name = chip ? chip : kDefaultChip;
  std::optional<Chip> known = findChip(name);
  if (!known)
    return fail(describeUnknownChip(name));
  return handOver<NormDevice>(sim::Simulator::create(*known, seed), device);
}

NormStatus normSimulatorGetCount(const NormDevice *device,
                                 NormSimulatorCount count, int64_t *value) {
  const auto *simulator = dynamic_cast<const sim::Simulator *>(device);
  if (!simulator)
    return fail("only a simulator counts memory traffic; run on cuda-sim");
  sim::Counts total = simulator->getTotalCounts();
  return pickCount({total.bytesRead, total.bytesWritten,
                    total.parameterBytesRead, total.parameterBytesWritten,
                    total.bankConflicts},
                   count, value);
}
