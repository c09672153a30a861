//===- Plugin.cpp - norm's dialects and passes for stock mlir-opt ---------===//

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "norm/InitAll.h"

#include <mutex>

using namespace mlir;

/// Either way of loading the plugin brings the passes, and both may be used.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, norm::registerAllPasses);
}

DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Norm", NORM_VERSION,
          [](DialectRegistry *registry) {
            norm::registerAllDialects(*registry);
            registerPassesOnce();
          }};
}

PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Norm", NORM_VERSION, registerPassesOnce};
}
