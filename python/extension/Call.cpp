//===- Call.cpp - A function with its arguments' shapes -------------------===//

#include "Call.h"

#include <algorithm>
#include <map>
#include <new>
#include <string>

using namespace mlir::norm::python;

static constexpr std::align_val_t kWorkspaceAlignment{64};

namespace {
/// Becomes a MemoryError that says what was asked for.
class OutOfMemory : public std::bad_alloc {
public:
  explicit OutOfMemory(size_t bytes)
      : message("out of memory allocating " + std::to_string(bytes) +
                " bytes of workspace; use smaller tensors") {}

  const char *what() const noexcept override { return message.what(); }

private:
  /// Unlike a string, this is copied without throwing.
  std::runtime_error message;
};
} // namespace

static size_t countBytes(const NormType &type, const Shape &shape) {
  if (type.kind != NORM_TENSOR)
    return 0;
  size_t count = 1;
  for (int64_t size : shape)
    count *= size;
  switch (type.element) {
  case NORM_F8E4M3FN:
  case NORM_F8E5M2:
  case NORM_I1:
  case NORM_I8:
    return count;
  case NORM_F16:
  case NORM_BF16:
  case NORM_I16:
    return 2 * count;
  case NORM_F32:
  case NORM_I32:
    return 4 * count;
  case NORM_F64:
  case NORM_I64:
    return 8 * count;
  }
  throw std::logic_error("unknown element type");
}

Call::Call(Function callee, std::vector<Shape> argumentShapes,
           std::vector<Alias> aliases, Addresses arguments)
    : function(std::move(callee)), aliases(std::move(aliases)),
      shapes(std::move(argumentShapes)) {
  std::span types(function.handle->types,
                  getNumArguments() + function.handle->numResults);
  for (const NormType &type : types.subspan(getNumArguments()))
    shapes.emplace_back(type.rank);
  std::vector<uintptr_t> addresses(arguments.begin(), arguments.end());
  addresses.resize(types.size());
  check<std::invalid_argument>(
      function.handle->query(getValues(addresses).data(), &workspaceBytes));
  for (size_t i = 0; i < types.size(); ++i)
    bytes.push_back(countBytes(types[i], shapes[i]));
}

std::vector<Shape> Call::getResultShapes() const {
  return {shapes.begin() + function.handle->numArguments, shapes.end()};
}

std::vector<NormValue> Call::getValues(Addresses addresses) const {
  if (addresses.size() != shapes.size())
    throw std::logic_error("a call needs an address and a shape per value");
  std::vector<NormValue> values(shapes.size());
  // Only the query writes to shapes.
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = {toPointer(addresses[i]),
                 const_cast<int64_t *>(shapes[i].data())};
  return values;
}

bool Call::overlaps(Addresses addresses) const {
  for (size_t result = getNumArguments(); result < bytes.size(); ++result) {
    uintptr_t begin = addresses[result], end = begin + bytes[result];
    for (size_t other = 0; other < result; ++other) {
      uintptr_t otherBegin = addresses[other];
      uintptr_t otherEnd = otherBegin + bytes[other];
      if (std::max(begin, otherBegin) >= std::min(end, otherEnd))
        continue;
      Alias pair{other, result - getNumArguments()};
      if (begin != otherBegin || end != otherEnd ||
          std::ranges::find(aliases, pair) == aliases.end())
        return true;
    }
  }
  return false;
}

void Call::run(Addresses addresses, NormCommunicator *world) const {
  if (function.module->device)
    return runThroughDevice(addresses, world);
  auto release = [](void *memory) {
    ::operator delete(memory, kWorkspaceAlignment);
  };
  std::unique_ptr<void, decltype(release)> workspace;
  if (workspaceBytes) {
    workspace.reset(
        ::operator new(workspaceBytes, kWorkspaceAlignment, std::nothrow));
    if (!workspace)
      throw OutOfMemory(workspaceBytes);
  }
  NormContext context{};
  context.workspace = workspace.get();
  context.world = world;
  check(function.handle->entry(&context, getValues(addresses).data()));
}

void Call::runThroughDevice(Addresses addresses,
                            NormCommunicator *world) const {
  NormDevice *device = function.module->device.get();
  auto allocate = [device](size_t size) {
    void *memory = nullptr;
    check(normDeviceAllocate(device, size, &memory));
    return std::shared_ptr<void>(
        memory, [device](void *used) { normDeviceFree(device, used); });
  };

  // Values that are one on the host are one on the device, so a call in place
  // needs no more memory there.
  std::map<std::pair<uintptr_t, size_t>, std::shared_ptr<void>> copies;
  std::vector<NormValue> values = getValues(addresses);
  for (size_t i = 0; i < values.size(); ++i) {
    if (bytes[i] == 0)
      continue;
    std::shared_ptr<void> &copy = copies[{addresses[i], bytes[i]}];
    if (!copy) {
      copy = allocate(bytes[i]);
      if (i < getNumArguments())
        check(normDeviceCopyFromHost(device, copy.get(), values[i].data,
                                     bytes[i], /*stream=*/nullptr));
    }
    values[i].data = copy.get();
  }

  std::shared_ptr<void> workspace = allocate(workspaceBytes);
  NormContext context{};
  context.device = device;
  context.workspace = workspace.get();
  context.world = world;
  check(function.handle->entry(&context, values.data()));
  if (world)
    check(normCommunicatorSynchronize(world));
  check(normDeviceSynchronize(device, /*stream=*/nullptr));
  for (size_t i = getNumArguments(); i < values.size(); ++i)
    if (bytes[i] != 0)
      check(normDeviceCopyToHost(device, toPointer(addresses[i]),
                                 values[i].data, bytes[i], /*stream=*/nullptr));
}

void Call::enqueue(Addresses addresses, void *workspace, void *stream,
                   NormCommunicator *world) const {
  function.module->enqueued = true;
  NormContext context{.device = function.module->device.get(),
                      .stream = stream,
                      .workspace = workspace,
                      .world = world,
                      .trace = nullptr};
  check(function.handle->entry(&context, getValues(addresses).data()));
}
