//===- Reference.cpp - Comparison with the reference ----------------------===//

#include "Reference/Reference.h"

#include "Evaluate.h"
#include "Support/MakeError.h"

#include <mutex>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

static double getError(long double actual, long double expected) {
  if (actual == expected || (std::isnan(expected) && !std::isfinite(actual)))
    return 0;
  double error = std::fabs(actual - expected);
  return std::isnan(error) ? INFINITY : error;
}

static Deviation compareRange(const HostTensor &result, const Tensor &reference,
                              int64_t begin, int64_t end) {
  Deviation deviation;
  for (int64_t i = begin; i < end; ++i) {
    Estimate expected = reference.at(i);
    if (expected.isUnbounded()) {
      ++deviation.unbounded;
      continue;
    }
    long double actual = result.get(i);
    if (reference.isVariance && actual < 0)
      expected.allowance = std::min<double>(expected.allowance, expected.value);
    double error = getError(actual, expected.value);
    if (error == 0)
      continue;
    double ratio =
        expected.allowance > 0 ? error / expected.allowance : INFINITY;
    deviation.largestError = std::max(deviation.largestError, error);
    if (ratio > deviation.worstRatio) {
      deviation.worstRatio = ratio;
      deviation.worst = {i, static_cast<double>(actual),
                         static_cast<double>(expected.value),
                         expected.allowance};
    }
  }
  return deviation;
}

static Deviation compare(const HostTensor &result, const Tensor &reference) {
  Deviation total;
  std::mutex mutex;
  forEachRange(result.getNumElements(), [&](int64_t begin, int64_t end) {
    Deviation part = compareRange(result, reference, begin, end);
    std::scoped_lock lock(mutex);
    total.largestError = std::max(total.largestError, part.largestError);
    total.unbounded += part.unbounded;
    // Ties go to the first element, whichever thread comes first.
    if (std::pair(part.worstRatio, -part.worst.index) >
        std::pair(total.worstRatio, -total.worst.index)) {
      total.worstRatio = part.worstRatio;
      total.worst = part.worst;
    }
  });
  return total;
}

Expected<std::vector<Deviation>> norm::compareWithReference(
    func::FuncOp function, ArrayRef<const HostTensor *> arguments,
    ArrayRef<const HostTensor *> results, AllGather allGather) {
  Tensors inputs;
  for (const HostTensor *argument : arguments) {
    if (!argument)
      inputs.push_back(Tensor::getSplat({}, {}));
    else
      inputs.push_back({Shape(argument->getShape()), [argument](int64_t index) {
                          return Estimate{argument->get(index)};
                        }});
  }
  Expected<Tensors> references =
      evaluateFunction(function, std::move(inputs), allGather);
  if (!references)
    return references.takeError();

  std::vector<Deviation> deviations;
  for (auto [result, reference] : llvm::zip_equal(results, *references)) {
    if (result->getShape() != ArrayRef(reference.shape))
      return makeError(
          "result {0} is {1} but the reference gives {2}", deviations.size(),
          result->describe(),
          describeTensor(reference.shape, getName(result->getType())));
    deviations.push_back(compare(*result, reference));
  }
  return deviations;
}
