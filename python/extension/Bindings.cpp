//===- Bindings.cpp - The module norm_mlir._core --------------------------===//
//
// The module is private: it trusts the package to pass valid addresses.
// _core.pyi declares it.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "Call.h"
#include "GIL.h"
#include "Ranks.h"
#include "Replay.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <shared_mutex>

namespace nb = nanobind;
using namespace nb::literals;
using namespace mlir::norm::python;

using WithoutGIL = nb::call_guard<ReleasedGIL>;
using OptionalString = std::optional<std::string>;
using TextPairs = std::vector<std::pair<std::string, std::string>>;

/// Exit destroys LLVM's globals, so it first waits for any daemon thread that
/// is compiling.
static std::shared_mutex compilerInUse;

static const char *orNull(const OptionalString &text) {
  return text ? text->c_str() : nullptr;
}

static NormCommunicator *orNull(const Communicator *communicator) {
  return communicator ? communicator->handle.get() : nullptr;
}

static Device openCUDA(int ordinal) {
  NormDevice *device = nullptr;
  check(normDeviceCreateCUDA(ordinal, &device));
  return {{device, normDeviceDestroy}};
}

static Device openSimulator(const OptionalString &chip) {
  NormDevice *device = nullptr;
  check<std::invalid_argument>(
      normDeviceCreateSimulator(orNull(chip), /*seed=*/0, &device));
  return {{device, normDeviceDestroy}};
}

static std::shared_ptr<Module> compile(const nb::bytes &source,
                                       const std::string &target,
                                       const Device *device,
                                       const OptionalString &chip,
                                       const OptionalString &schedule) {
  auto module = std::make_shared<Module>();
  if (device)
    module->device = device->handle;
  NormCompileOptions options{};
  options.size = sizeof options;
  options.target = target.c_str();
  options.chip = orNull(chip);
  options.schedule = orNull(schedule);
  options.device = module->device.get();
  std::string_view text(source.c_str(), source.size());
  ReleasedGIL unlocked;
  std::shared_lock compiling(compilerInUse);
  check<std::invalid_argument>(
      normCompile(text.data(), text.size(), &options, &module->handle));
  return module;
}

static std::vector<Function>
getFunctions(const std::shared_ptr<Module> &module) {
  std::vector<Function> functions(normModuleGetNumFunctions(module->handle));
  for (int64_t i = 0; i < std::ssize(functions); ++i)
    functions[i] = {module, normModuleGetFunction(module->handle, i)};
  return functions;
}

static std::string getPTX(const Module &module) {
  const char *ptx = nullptr;
  check<std::invalid_argument>(normModuleGetPTX(module.handle, &ptx));
  return ptx;
}

static TextPairs getStages(const Module &module) {
  std::shared_lock compiling(compilerInUse);
  TextPairs stages;
  auto append = [](const char *name, const char *ir, void *list) {
    static_cast<TextPairs *>(list)->emplace_back(name, ir);
  };
  check(normModuleVisitStages(module.handle, append, &stages));
  return stages;
}

/// The functions, and the place and the message of each remark.
static std::pair<std::string, TextPairs> raiseNorms(const std::string &source) {
  std::shared_lock compiling(compilerInUse);
  TextPairs texts;
  auto append = [](const char *place, const char *text, void *list) {
    static_cast<TextPairs *>(list)->emplace_back(place ? place : "", text);
  };
  check<std::invalid_argument>(
      normRaise(source.data(), source.size(), append, &texts));
  std::string functions = std::move(texts.back().second);
  texts.pop_back();
  return {std::move(functions), std::move(texts)};
}

static auto getTypes(const NormType *first, int64_t count) {
  std::vector<std::tuple<int, int, Shape>> types;
  for (const NormType &type : std::span(first, count))
    types.emplace_back(type.kind, type.element,
                       Shape(type.shape, type.shape + type.rank));
  return types;
}

static void bindCompiler(nb::module_ &m) {
  m.def("compile", compile, "source"_a, "target"_a, "device"_a.none(),
        "chip"_a = nb::none(), "schedule"_a = nb::none());
  m.def("raise_norms", raiseNorms, WithoutGIL());
  nb::class_<Module>(m, "Module")
      .def_prop_ro("from_disk",
                   [](const Module &self) {
                     return normModuleIsFromDiskCache(self.handle);
                   })
      .def("functions", getFunctions)
      .def("ptx", getPTX)
      .def("stages", getStages, WithoutGIL());
  nb::class_<Function>(m, "Function")
      .def_prop_ro("name",
                   [](const Function &self) { return self.handle->name; })
      .def_prop_ro("arguments",
                   [](const Function &self) {
                     const NormFunction &f = *self.handle;
                     return getTypes(f.types, f.numArguments);
                   })
      .def_prop_ro("results", [](const Function &self) {
        const NormFunction &f = *self.handle;
        return getTypes(f.types + f.numArguments, f.numResults);
      });
}

static void bindContext(nb::module_ &m) {
  nb::class_<Device>(m, "Device")
      .def_static("cuda", openCUDA, WithoutGIL())
      .def_static("simulator", openSimulator, "chip"_a.none())
      .def("allow_teams", [](const Device &self, bool allowed) {
        normDeviceAllowTeams(self.handle.get(), allowed);
      });
  m.def("thread_count", normGetThreadCount);
  m.def("current_gpu", normGetCurrentCUDADevice, WithoutGIL());
}

static void bindCall(nb::module_ &m) {
  using List = const std::vector<uintptr_t> &;
  nb::class_<Call>(m, "Call")
      .def(nb::init<Function, std::vector<Shape>, std::vector<Alias>, List>())
      .def_prop_ro("result_shapes", &Call::getResultShapes)
      .def_prop_ro("workspace_bytes", &Call::getWorkspaceBytes)
      .def("overlaps", [](const Call &self,
                          List addresses) { return self.overlaps(addresses); })
      .def(
          "run",
          [](const Call &self, List addresses, const Communicator *world) {
            self.run(addresses, orNull(world));
          },
          "addresses"_a, "world"_a.none(), WithoutGIL())
      .def(
          "enqueue",
          [](const Call &self, List addresses, uintptr_t workspace,
             uintptr_t stream, const Communicator *world) {
            self.enqueue(addresses, toPointer(workspace), toPointer(stream),
                         orNull(world));
          },
          "addresses"_a, "workspace"_a, "stream"_a, "world"_a.none(),
          WithoutGIL());
}

NB_MODULE(_core, m) {
  // MPI holds communicators, as attributes, until after Python has shut down.
  nb::set_leak_warnings(false);
  Py_AtExit([] { compilerInUse.lock(); });
  m.attr("version") = normGetVersion();
  bindContext(m);
  bindRanks(m);
  bindCompiler(m);
  bindCall(m);
  numpy::bind(m);
  torch::bind(m);
  bindReplay(m);
}
