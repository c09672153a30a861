//===- Inputs.cpp - The arguments of a run --------------------------------===//

#include "Inputs.h"

#include "Call.h"
#include "RandomInputs.h"
#include "Runtime/Simulator.h"
#include "Support/MakeError.h"
#include "Support/Npy.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;

static std::string describeArgument(const Signature &signature,
                                    size_t position) {
  return llvm::formatv("argument {0} of @{1} is {2}", position, signature.name,
                       signature.arguments[position].describe());
}

static Error checkCount(const Signature &signature, const RunOptions &options) {
  SmallVector<std::string> types;
  for (const ValueType &type : signature.arguments)
    if (!type.isCommunicator())
      types.push_back(type.describe());
  size_t given = options.inputs.size();
  if (given == types.size() || (given < types.size() && options.randomInputs))
    return Error::success();
  return makeError("@{0} takes {1} input(s) ({2}) but got {3}; give one "
                   "--input for each{4}",
                   signature.name, types.size(), llvm::join(types, ", "), given,
                   given < types.size() ? ", or add --random-inputs" : "");
}

static Expected<NpyReader> openInput(StringRef path, const Signature &signature,
                                     size_t position) {
  Expected<NpyReader> reader = NpyReader::open(path);
  if (!reader)
    return reader;
  const ValueType &type = signature.arguments[position];
  bool hasShape = type.admits(reader->getHeader().shape);
  if (hasShape && reader->isConvertibleTo(type.element))
    return reader;
  return makeError("'{0}' holds {1} but {2}; save an array of {3}", path,
                   reader->getHeader().describe(),
                   describeArgument(signature, position),
                   !hasShape                         ? "that shape"
                   : isFloat(type.element)           ? "NumPy's floats"
                   : type.element == ElementType::I1 ? "booleans"
                                                     : "integers");
}

static Error readInput(NpyReader &reader, StringRef path, HostTensor &tensor,
                       std::vector<std::string> &notes) {
  Expected<ConversionLoss> loss = reader.read(tensor);
  if (!loss)
    return loss.takeError();
  if (loss->rounded == 0)
    return Error::success();
  std::string &note = notes.emplace_back(llvm::formatv(
      "converting '{0}' from {1} to {2} rounded {3} of its {4} values", path,
      getName(reader.getHeader().type), getName(tensor.getType()),
      loss->rounded, tensor.getNumElements()));
  if (loss->overflowed)
    note += llvm::formatv(
        ", {0} of them to {1}", loss->overflowed,
        getFloatFormat(tensor.getType()).hasInfinity ? "infinity" : "NaN");
  return Error::success();
}

/// Tensors that fit one by one may not fit together, and would take long to
/// fill before that showed.
static Error checkMemory(const Signature &signature, ArrayRef<Shape> shapes,
                         const Layout &layout, const RunOptions &options) {
  uint64_t total = layout.workspaceBytes;
  auto add = [&](const ValueType &type, const Shape &shape) {
    total = llvm::SaturatingAdd<uint64_t>(
        total,
        computeByteSize(shape, getByteSize(type.element)).value_or(INT64_MAX));
  };
  for (auto [type, shape] : llvm::zip(signature.arguments, shapes))
    if (type.kind == ValueType::Kind::Tensor)
      add(type, shape);
  for (auto [position, type] : llvm::enumerate(signature.results))
    if (!options.inPlace.contains(position))
      add(type, layout.results[position]);
  if (options.target == Target::CUDASim && total > sim::kDefaultMemoryBytes)
    return makeError("the call needs {0} bytes, but the simulator's memory is "
                     "limited to {1}; use smaller tensors or another target",
                     total, sim::kDefaultMemoryBytes);
  return HostBuffer::checkFits(total);
}

Expected<Arguments> norm::getArguments(func::FuncOp function,
                                       const Executable::Function &compiled,
                                       const RunOptions &options, int rank,
                                       std::vector<std::string> &notes) {
  const Signature &signature = compiled.signature;
  if (Error error = checkCount(signature, options))
    return error;

  std::vector<Shape> shapes;
  std::map<size_t, std::pair<StringRef, NpyReader>> files;
  for (auto [position, type] : llvm::enumerate(signature.arguments)) {
    shapes.push_back(type.shape);
    if (type.isCommunicator() || files.size() == options.inputs.size())
      continue;
    StringRef path = options.inputs[files.size()];
    Expected<NpyReader> reader = openInput(path, signature, position);
    if (!reader)
      return reader.takeError();
    shapes.back() = reader->getHeader().shape;
    files.try_emplace(position, path, std::move(*reader));
  }
  for (const auto &[position, shape] : options.shapes) {
    if (position >= shapes.size() || files.contains(position))
      return makeError("--shape names argument {0}, which is not one that "
                       "--random-inputs makes up for @{1}",
                       position, signature.name);
    if (!signature.arguments[position].admits(shape))
      return makeError("--shape gives {0:$[x]} but {1}",
                       llvm::make_range(shape.begin(), shape.end()),
                       describeArgument(signature, position));
    shapes[position] = shape;
  }

  Arguments arguments(shapes.size());
  auto load = [&](ValueType::Kind kind) -> Error {
    for (auto [position, type] : llvm::enumerate(signature.arguments)) {
      if (type.kind != kind)
        continue;
      Expected<HostTensor> tensor =
          HostTensor::allocate(type.element, shapes[position], options.offset);
      if (!tensor)
        return makeError("argument {0}: {1}", position,
                         toString(tensor.takeError()));
      if (auto file = files.find(position); file != files.end()) {
        auto &[path, reader] = file->second;
        if (Error error = readInput(reader, path, *tensor, notes))
          return error;
      } else {
        fillRandomly(*tensor, function.getArgument(position), options.seed,
                     rank);
      }
      arguments[position] = std::move(*tensor);
    }
    return Error::success();
  };
  // Sizes may depend on scalars, and are checked before anything large is read.
  if (Error error = load(ValueType::Kind::Scalar))
    return error;
  if (Error error = chooseDynamicSizes(function, compiled, arguments, shapes))
    return error;
  Expected<Layout> layout = queryLayout(compiled, shapes, arguments);
  if (!layout)
    return layout.takeError();
  if (Error error = checkMemory(signature, shapes, *layout, options))
    return error;
  if (Error error = load(ValueType::Kind::Tensor))
    return error;
  return arguments;
}
