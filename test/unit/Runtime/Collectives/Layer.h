//===- Layer.h - A layer's message, for tests of collectives ----*- C++ -*-===//

#ifndef NORM_TEST_UNIT_RUNTIME_COLLECTIVES_LAYER_H
#define NORM_TEST_UNIT_RUNTIME_COLLECTIVES_LAYER_H

#include "../HostDevice.h"

#include <vector>

namespace mlir::norm::test {

/// Calls a collective as compiled code does for statistics of `bits` bits: a
/// sum of `values` for 32, and a gather for 64. A device must be a HostDevice.
inline NormStatus exchange(const NormContext &context, const char *layer,
                           std::vector<double> &values, int64_t bits = 32,
                           const char *contents = "{} f{} statistics") {
  auto translate = [&](double *data) {
    return context.device ? static_cast<double *>(HostDevice::translate(data))
                          : data;
  };
  int64_t sizes[] = {std::ssize(values), bits};
  NormMessage message{layer, contents, sizes, translate(values.data()),
                      std::ssize(values)};
  if (bits == 32)
    return normRtAllReduce(&context, context.world, &message);
  double *joined = nullptr;
  if (normRtAllGather(&context, context.world, &message, &joined) !=
      NORM_SUCCESS)
    return NORM_FAILURE;
  joined = translate(joined);
  values = std::vector(joined, joined + values.size() *
                                            normRtCountRanks(context.world));
  return NORM_SUCCESS;
}

} // namespace mlir::norm::test

#endif // NORM_TEST_UNIT_RUNTIME_COLLECTIVES_LAYER_H
