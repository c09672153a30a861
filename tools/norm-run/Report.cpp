//===- Report.cpp - What a run tells its user -----------------------------===//

#include "Report.h"

#include "Support/MakeError.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace mlir;
using namespace mlir::norm;
namespace json = llvm::json;

static double getMedian(std::vector<double> values) {
  llvm::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

/// Names come from the user's file, which need not be UTF-8.
static json::Value toText(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

static void writeCounts(json::OStream &out, const sim::Counts &counts) {
  out.attribute("bytes_read", counts.bytesRead);
  out.attribute("bytes_written", counts.bytesWritten);
  out.attribute("parameter_bytes_read", counts.parameterBytesRead);
  out.attribute("parameter_bytes_written", counts.parameterBytesWritten);
  out.attribute("bank_conflicts", counts.bankConflicts);
  out.attribute("panel_bank_conflicts", counts.panelBankConflicts);
  out.attribute("barrier_polls", counts.barrierPolls);
}

static void writeKernel(json::OStream &out, const Report &report,
                        size_t position) {
  const NormTrace::Launch &launch = report.trace.launches[position];
  out.attribute("name", toText(launch.kernel));
  out.attribute("schedule", toText(launch.schedule));
  if (report.options.target == Target::CPU) {
    out.attribute("tasks", launch.tasks);
    return;
  }
  out.attribute("blocks", launch.blocks);
  out.attribute("threads", launch.threads);
  out.attribute("dynamic_shared_bytes", launch.dynamicSharedBytes);
  out.attribute("cluster_blocks", launch.clusterBlocks);
  out.attribute("cooperative", launch.isCooperative);
  if (report.simulator)
    writeCounts(out, report.simulator->getLaunches()[position].counts);
}

static void writeResult(json::OStream &out, const Report &report,
                        size_t position) {
  const HostTensor &result = *report.results[position];
  out.attribute("type", getName(result.getType()));
  out.attribute("shape", json::Array(result.getShape()));
  if (report.deviations.empty())
    return;
  const Deviation &deviation = report.deviations[position];
  out.attribute("largest_error", deviation.largestError);
  out.attribute("error_over_allowance", deviation.worstRatio);
  out.attribute("unbounded_elements", deviation.unbounded);
}

void Report::writeJSON(raw_ostream &os) const {
  json::OStream out(os, /*IndentSize=*/2);
  auto writeList = [&](StringRef key, size_t size, auto writeItem) {
    out.attributeArray(key, [&] {
      for (size_t position = 0; position < size; ++position)
        out.object([&] { writeItem(out, *this, position); });
    });
  };
  out.object([&] {
    out.attribute("function", toText(function));
    out.attribute("target", stringifyTarget(options.target));
    if (options.target != Target::CPU)
      out.attribute("chip", options.chip);
    out.attribute("rank", rank);
    out.attribute("ranks", ranks);
    out.attribute("launches", trace.launches.size());
    out.attribute("memsets", trace.memsets);
    out.attribute("memset_bytes", trace.memsetBytes);
    out.attribute("collectives", trace.collectives);
    out.attribute("collective_bytes", trace.collectiveBytes);
    out.attribute("size_checks", trace.sizeChecks);
    out.attribute("size_check_bytes", trace.sizeCheckBytes);
    out.attribute("workspace_bytes", workspaceBytes);
    if (simulator)
      writeCounts(out, simulator->getTotalCounts());
    writeList("kernels", trace.launches.size(), writeKernel);
    writeList("results", results.size(), writeResult);
    if (!seconds.empty()) {
      out.attribute("median_seconds", getMedian(seconds));
      out.attribute("seconds", json::Array(seconds));
    }
  });
  os << '\n';
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

static auto formatReal(double value, int digits) {
  return llvm::format("%.*g", digits, std::isnan(value) ? NAN : value);
}

static void printElement(raw_ostream &os, ElementType type, long double value) {
  if (isFloat(type))
    os << formatReal(value, 6);
  else
    os << static_cast<int64_t>(value);
}

static void printSummary(raw_ostream &os, const HostTensor &tensor) {
  constexpr int64_t kShown = 8;
  int64_t size = tensor.getNumElements();
  os << '[';
  for (int64_t i = 0; i < std::min(size, kShown); ++i)
    printElement(os << (i ? ", " : ""), tensor.getType(), tensor.get(i));
  os << (size > kShown ? ", ...]" : "]");
  if (size <= kShown)
    return;

  int64_t finite = 0;
  long double least = INFINITY, most = -INFINITY, sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    long double value = tensor.get(i);
    if (!std::isfinite(value))
      continue;
    ++finite;
    least = std::min(least, value);
    most = std::max(most, value);
    sum += value;
  }
  if (finite) {
    printElement(os << ", min ", tensor.getType(), least);
    printElement(os << ", max ", tensor.getType(), most);
    os << ", mean " << formatReal(sum / finite, 6);
  }
  if (finite < size)
    os << ", " << size - finite << " not finite";
}

std::string Report::getText(StringRef label, size_t firstUnsaved) const {
  std::string text;
  llvm::raw_string_ostream os(text);
  auto startLine = [&](size_t position) -> raw_ostream & {
    return os << label << "result " << position << " ("
              << results[position]->describe() << "): ";
  };
  for (size_t position = firstUnsaved; position < results.size(); ++position) {
    printSummary(startLine(position), *results[position]);
    os << '\n';
  }
  for (auto [position, deviation] : llvm::enumerate(deviations)) {
    startLine(position) << "largest error "
                        << formatReal(deviation.largestError, 3)
                        << ", worst error over allowance "
                        << formatReal(deviation.worstRatio, 3);
    if (deviation.unbounded)
      os << ", " << deviation.unbounded << " outside the contract's range";
    os << '\n';
  }
  if (!seconds.empty()) {
    os << label << "seconds:";
    for (double value : seconds)
      os << ' ' << formatReal(value, 4);
    os << '\n'
       << label << "median of " << seconds.size()
       << " call(s): " << formatReal(getMedian(seconds), 4) << " s\n";
  }
  return text;
}

llvm::Error Report::getVerdict() const {
  for (auto [position, deviation] : llvm::enumerate(deviations)) {
    if (deviation.meetsContract())
      continue;
    SmallVector<int64_t> indices = delinearize(
        deviation.worst.index, computeStrides(results[position]->getShape()));
    return makeError("result {0} breaks the accuracy contract: element [{1}] "
                     "is {2} but must be within {3} of {4}",
                     position, llvm::make_range(indices.begin(), indices.end()),
                     formatReal(deviation.worst.actual, 17),
                     formatReal(deviation.worst.allowance, 3),
                     formatReal(deviation.worst.expected, 17));
  }
  return llvm::Error::success();
}
