//===- Call.cpp - A function with its buffers -----------------------------===//

#include "Call.h"

#include "Runtime/Collectives/Communicator.h"
#include "Support/MakeError.h"

#include <chrono>
#include <cstring>

using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;

static std::vector<NormValue> pointToShapes(std::vector<Shape> &arguments,
                                            std::vector<Shape> &results) {
  std::vector<NormValue> values;
  for (Shape &shape : llvm::concat<Shape>(arguments, results))
    values.push_back({nullptr, shape.data()});
  return values;
}

Expected<Layout> mlir::norm::queryLayout(const Executable::Function &function,
                                         std::vector<Shape> shapes,
                                         Arguments &arguments) {
  Layout layout;
  for (const ValueType &type : function.signature.results)
    layout.results.push_back(type.shape);
  std::vector<NormValue> values = pointToShapes(shapes, layout.results);
  for (auto [type, argument, value] :
       llvm::zip(function.signature.arguments, arguments, values))
    if (argument && type.kind == ValueType::Kind::Scalar)
      value.data = argument->getData();
  if (Error error = function.query(values).moveInto(layout.workspaceBytes))
    return error;
  return layout;
}

Call::Call(const Executable::Function &function, NormDevice *device,
           NormCommunicator *world, Arguments arguments)
    : function(function), arguments(std::move(arguments)) {
  context.device = device;
  context.world = world;
}

Call::~Call() {
  for (void *memory : deviceAllocations)
    context.device->deallocate(memory);
}

std::vector<const HostTensor *> Call::getArguments() const {
  std::vector<const HostTensor *> tensors;
  for (const std::optional<HostTensor> &argument : arguments)
    tensors.push_back(argument ? &*argument : nullptr);
  return tensors;
}

Expected<void *> Call::allocateOnDevice(int64_t bytes, int64_t offsetBytes) {
  void *memory = nullptr;
  if (Error error =
          toError(context.device->allocate(bytes + offsetBytes, &memory)))
    return error;
  if (memory)
    deviceAllocations.push_back(memory);
  return static_cast<char *>(memory) + offsetBytes;
}

Error Call::upload(size_t position) {
  const HostTensor &from = *arguments[position];
  void *to = values[position].data;
  if (context.device)
    return toError(context.device->copyToDevice(
        to, from.getData(), from.getByteSize(), context.stream));
  std::memcpy(to, from.getData(), from.getByteSize());
  return Error::success();
}

Error Call::placeArgument(size_t position, const RunOptions &options) {
  const ValueType &type = function.signature.arguments[position];
  void *&data = values[position].data;
  if (type.isCommunicator()) {
    data = context.world;
    return Error::success();
  }
  HostTensor &tensor = *arguments[position];
  data = tensor.getData();
  if (!context.device || type.kind == ValueType::Kind::Scalar)
    return Error::success();
  if (Error error = allocateOnDevice(tensor.getByteSize(),
                                     options.offset * getByteSize(type.element))
                        .moveInto(data))
    return error;
  return upload(position);
}

Error Call::placeResult(size_t position, const RunOptions &options) {
  ElementType type = function.signature.results[position].element;
  void *&data = values[arguments.size() + position].data;
  std::optional<size_t> argument;
  if (auto entry = options.inPlace.find(position);
      entry != options.inPlace.end())
    argument = entry->second;

  if (argument && !options.check && !options.repeat) {
    data = values[*argument].data;
    results.push_back(&*arguments[*argument]);
    return Error::success();
  }

  std::optional<HostTensor> &tensor = resultStorage[position];
  if (Error error =
          HostTensor::allocate(type, layout.results[position], options.offset)
              .moveInto(tensor))
    return makeError("result {0}: {1}", position, toString(std::move(error)));
  results.push_back(&*tensor);
  data = tensor->getData();
  // Fresh memory is zero, which could pass for an element that nothing wrote.
  if (options.check)
    std::memset(data, 0xff, tensor->getByteSize());

  if (argument) {
    if (context.device)
      data = values[*argument].data;
    values[*argument].data = data;
    overwritten.push_back(*argument);
  } else if (context.device) {
    return allocateOnDevice(tensor->getByteSize(),
                            options.offset * getByteSize(type))
        .moveInto(data);
  }
  return Error::success();
}

Error Call::checkInPlace(const RunOptions &options) const {
  const Signature &signature = function.signature;
  for (auto [result, argument] : options.inPlace) {
    if (result >= signature.results.size() || argument >= arguments.size())
      return makeError("--in-place={0}:{1} is out of range: @{2} has {3} "
                       "result(s) and {4} argument(s), counted from 0",
                       result, argument, signature.name,
                       signature.results.size(), arguments.size());
    ValueType to = signature.results[result];
    ValueType from = signature.arguments[argument];
    to.shape = layout.results[result];
    from.shape = argumentShapes[argument];
    if (to != from)
      return makeError("--in-place={0}:{1} cannot put a {2} in the buffer of a "
                       "{3}; choose an argument of the result's type",
                       result, argument, to.describe(), from.describe());
  }
  return Error::success();
}

Error Call::prepare(const RunOptions &options) {
  for (const std::optional<HostTensor> &argument : arguments)
    argumentShapes.push_back(argument ? Shape(argument->getShape()) : Shape());
  if (Error error =
          queryLayout(function, argumentShapes, arguments).moveInto(layout))
    return error;
  if (Error error = checkInPlace(options))
    return error;

  values = pointToShapes(argumentShapes, layout.results);
  resultStorage.resize(layout.results.size());
  for (size_t position = 0; position < arguments.size(); ++position)
    if (Error error = placeArgument(position, options))
      return error;
  for (size_t position = 0; position < resultStorage.size(); ++position)
    if (Error error = placeResult(position, options))
      return error;

  if (context.device)
    return allocateOnDevice(layout.workspaceBytes, 0)
        .moveInto(context.workspace);
  if (Error error =
          HostBuffer::allocate(layout.workspaceBytes).moveInto(hostWorkspace))
    return error;
  context.workspace = hostWorkspace.getData();
  // Callers may pass any workspace, so a kernel must not count on zeros.
  std::memset(context.workspace, 0xff, layout.workspaceBytes);
  return Error::success();
}

Expected<double> Call::run(NormTrace *trace) {
  for (size_t position : overwritten)
    if (Error error = upload(position))
      return error;
  context.trace = trace;

  auto start = std::chrono::steady_clock::now();
  if (Error error = function.run(context, values))
    return error;
  // A wait for the stream has no timeout, so the collectives come first.
  if (context.world)
    if (Error error = toError(context.world->synchronize()))
      return error;
  if (context.device)
    if (Error error = toError(context.device->synchronize(context.stream)))
      return error;
  return runtime::Seconds(std::chrono::steady_clock::now() - start).count();
}

Error Call::fetchResults() {
  if (!context.device)
    return Error::success();
  for (auto [position, tensor] : llvm::enumerate(results))
    if (Error error = toError(context.device->copyToHost(
            tensor->getData(), values[arguments.size() + position].data,
            tensor->getByteSize(), context.stream)))
      return error;
  return Error::success();
}
