//===- Compiler.cpp - The C API's modules and functions -------------------===//

#include "norm-c/Compiler.h"

#include "Compiler/DiskCache.h"
#include "Compiler/Program.h"
#include "Compiler/Raise.h"
#include "LargeStack.h"
#include "Runtime/Error.h"
#include "Runtime/Simulator.h"
#include "Support/MakeError.h"
#include "Support/Printable.h"
#include "norm/Compiler/Executable.h"

#include <cstring>
#include <mutex>

using namespace mlir;
using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;

static_assert(
    NORM_F16 == int(ElementType::F16) && NORM_BF16 == int(ElementType::BF16) &&
    NORM_F32 == int(ElementType::F32) && NORM_F64 == int(ElementType::F64) &&
    NORM_I1 == int(ElementType::I1) && NORM_I8 == int(ElementType::I8) &&
    NORM_I16 == int(ElementType::I16) && NORM_I32 == int(ElementType::I32) &&
    NORM_I64 == int(ElementType::I64) &&
    NORM_F8E4M3FN == int(ElementType::F8E4M3FN) &&
    NORM_F8E5M2 == int(ElementType::F8E5M2));
static_assert(NORM_TENSOR == int(ValueType::Kind::Tensor) &&
              NORM_SCALAR == int(ValueType::Kind::Scalar) &&
              NORM_COMMUNICATOR == int(ValueType::Kind::Communicator));

namespace {
/// What a module was compiled from.
struct Request {
  std::string source;
  std::string sourceName;
  CompileOptions options;
  bool usesDiskCache = true;
};

/// Owns what a NormFunction points to.
struct FunctionRecord {
  NormFunction function;
  std::vector<NormType> types;
  std::vector<std::vector<int64_t>> shapes;
};
} // namespace

struct NormCompiledModule {
  Request request;
  bool isFromDiskCache = false;
  std::unique_ptr<Executable> executable;
  std::vector<FunctionRecord> functions;

  /// The simulator runs no PTX, so for it that is made when first asked for.
  mutable std::mutex ptxMutex;
  mutable std::optional<std::string> ptx;
};

static NormStatus toStatus(Error error) {
  return error ? runtime::fail(makePrintable(toString(std::move(error))))
               : NORM_SUCCESS;
}

//===----------------------------------------------------------------------===//
// Options
//===----------------------------------------------------------------------===//

/// The caller's header may be older or newer than this library.
static Expected<NormCompileOptions>
readOptions(const NormCompileOptions *given) {
  NormCompileOptions options{};
  if (!given)
    return options;
  constexpr size_t kFirstSize =
      offsetof(NormCompileOptions, skipDiskCache) + sizeof(int64_t);
  if (given->size < kFirstSize)
    return makeError("the options' size is {0}; set it to "
                     "sizeof(NormCompileOptions)",
                     given->size);
  StringRef bytes(reinterpret_cast<const char *>(given), given->size);
  if (bytes.find_first_not_of('\0', sizeof(options)) != StringRef::npos)
    return makeError("the options set a field that norm {0} does not have; "
                     "leave it zero, or use a newer library",
                     normGetVersion());
  std::memcpy(&options, given, std::min(given->size, sizeof(options)));
  return options;
}

static Target getTarget(const NormDevice *device) {
  if (!device)
    return Target::CPU;
  return dynamic_cast<const sim::Simulator *>(device) ? Target::CUDASim
                                                      : Target::CUDA;
}

static Expected<Request> makeRequest(StringRef source,
                                     const NormCompileOptions &given) {
  CompileOptions options;
  options.target = getTarget(given.device);
  if (given.target)
    if (Error error = parseTarget(given.target).moveInto(options.target))
      return error;
  if (given.device && options.target != getTarget(given.device))
    return makeError("cannot compile for {0} on a {1} device; leave out the "
                     "target or the device",
                     stringifyTarget(options.target),
                     stringifyTarget(getTarget(given.device)));
  if (given.chip)
    options.chip = given.chip;
  else if (given.device)
    options.chip = given.device->getChip();
  if (given.schedule)
    options.schedule = given.schedule;
  return Request{source.str(), given.sourceName ? given.sourceName : "<input>",
                 options, !given.skipDiskCache};
}

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

static Expected<CompiledProgram>
compileSource(const Request &request, StageObserver observer = nullptr) {
  auto program = Program::parse(request.source, request.sourceName);
  if (!program)
    return program.takeError();
  return compile((*program)->getModule(), request.options, observer);
}

static Expected<CompiledProgram> loadOrCompile(const Request &request,
                                               bool &isFromDiskCache) {
  std::optional<DiskCache> cache;
  if (request.usesDiskCache)
    if (Error error = DiskCache::fromEnvironment().moveInto(cache))
      return error;
  std::optional<std::string> key;
  if (cache)
    key = getCacheKey(request.source, request.sourceName, request.options);
  if (!key)
    return compileSource(request);

  if (std::optional<CompiledProgram> program = cache->load(*key)) {
    isFromDiskCache = true;
    return std::move(*program);
  }
  Expected<CompiledProgram> program = compileSource(request);
  if (program)
    cache->store(*key, *program);
  return program;
}

static NormStatus refuseToRun(const NormContext *, const NormValue *) {
  return runtime::fail("cannot run GPU code that was compiled without a "
                       "device; set one in NormCompileOptions");
}

static FunctionRecord describe(const Executable::Function &function,
                               bool canRun) {
  const auto &[name, arguments, results] = function.signature;
  FunctionRecord record;
  for (const ValueType &type :
       llvm::concat<const ValueType>(arguments, results)) {
    std::vector<int64_t> &shape = record.shapes.emplace_back();
    for (int64_t size : type.shape)
      shape.push_back(std::max<int64_t>(size, -1));
    record.types.push_back({static_cast<NormValueKind>(type.kind),
                            static_cast<NormElementType>(type.element),
                            std::ssize(shape), shape.data()});
  }
  record.function = {.name = name.c_str(),
                     .numArguments = std::ssize(arguments),
                     .numResults = std::ssize(results),
                     .types = record.types.data(),
                     .query = function.queryAddress,
                     .entry = canRun ? function.entryAddress : refuseToRun};
  return record;
}

static Error build(NormCompiledModule &module, StringRef source,
                   const NormCompileOptions *given) {
  Expected<NormCompileOptions> options = readOptions(given);
  if (!options)
    return options.takeError();
  if (Error error = makeRequest(source, *options).moveInto(module.request))
    return error;
  Expected<CompiledProgram> program =
      loadOrCompile(module.request, module.isFromDiskCache);
  if (!program)
    return program.takeError();

  Target target = program->getTarget();
  if (target == Target::CUDA)
    module.ptx = program->getPTX();
  if (Error error = Executable::load(std::move(*program), options->device)
                        .moveInto(module.executable))
    return error;
  for (const Executable::Function &function : module.executable->getFunctions())
    module.functions.push_back(
        describe(function, target == Target::CPU || options->device));
  return Error::success();
}

//===----------------------------------------------------------------------===//
// The API
//===----------------------------------------------------------------------===//

const char *normGetVersion() { return NORM_VERSION; }

NormStatus normCompile(const void *source, size_t size,
                       const NormCompileOptions *options,
                       NormCompiledModule **module) {
  *module = nullptr;
  auto built = std::make_unique<NormCompiledModule>();
  if (Error error = runOnLargeStack([&] {
        return build(*built, {static_cast<const char *>(source), size},
                     options);
      }))
    return toStatus(std::move(error));
  *module = built.release();
  return NORM_SUCCESS;
}

void normModuleDestroy(NormCompiledModule *module) { delete module; }

bool normModuleIsFromDiskCache(const NormCompiledModule *module) {
  return module->isFromDiskCache;
}

NormStatus normModuleGetPTX(const NormCompiledModule *module,
                            const char **ptx) {
  if (module->request.options.target == Target::CPU)
    return runtime::fail(
        "code for the cpu has no PTX; compile for cuda or cuda-sim");
  std::scoped_lock lock(module->ptxMutex);
  if (!module->ptx) {
    Request request = module->request;
    request.options.target = Target::CUDA;
    std::optional<CompiledProgram> program;
    if (Error error = runOnLargeStack(
            [&] { return compileSource(request).moveInto(program); }))
      return toStatus(std::move(error));
    module->ptx = program->getPTX();
  }
  *ptx = module->ptx->c_str();
  return NORM_SUCCESS;
}

NormStatus normModuleVisitStages(const NormCompiledModule *module,
                                 NormStageVisitor visitor, void *userData) {
  std::vector<std::pair<std::string, std::string>> stages;
  auto keep = [&](StringRef name, StringRef ir) {
    stages.emplace_back(name, ir);
  };
  Error error = runOnLargeStack(
      [&] { return compileSource(module->request, keep).takeError(); });
  for (const auto &[name, ir] : stages)
    visitor(name.c_str(), ir.c_str(), userData);
  return toStatus(std::move(error));
}

NormStatus normRaise(const void *source, size_t size, NormRaiseVisitor visitor,
                     void *userData) {
  Raised raised;
  if (Error error = runOnLargeStack([&] {
        return raiseNorms({static_cast<const char *>(source), size})
            .moveInto(raised);
      }))
    return toStatus(std::move(error));
  for (const auto &[place, message] : raised.remarks)
    visitor(place.c_str(), message.c_str(), userData);
  visitor(nullptr, raised.functions.c_str(), userData);
  return NORM_SUCCESS;
}

int64_t normModuleGetNumFunctions(const NormCompiledModule *module) {
  return std::ssize(module->functions);
}

const NormFunction *normModuleGetFunction(const NormCompiledModule *module,
                                          int64_t index) {
  if (index < 0 || index >= std::ssize(module->functions))
    return nullptr;
  return &module->functions[index].function;
}

NormStatus normModuleFindFunction(const NormCompiledModule *module,
                                  const char *name,
                                  const NormFunction **function) {
  *function = nullptr;
  std::string others;
  for (const FunctionRecord &record : module->functions) {
    if (StringRef(record.function.name) == name) {
      *function = &record.function;
      return NORM_SUCCESS;
    }
    others += others.empty() ? "; name one of @" : ", @";
    others += record.function.name;
  }
  return toStatus(makeError("'{0}' has no public function @{1}{2}",
                            module->request.sourceName, name, others));
}
