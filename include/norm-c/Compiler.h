//===- Compiler.h - From MLIR to functions that can be called -----*- C -*-===//
//
// A module does not change once it is compiled, so any number of threads may
// use it at once. Whatever it hands out lives as long as it does.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_C_COMPILER_H
#define NORM_C_COMPILER_H

#include "norm-c/Runtime.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The library's version, as "major.minor.patch".
const char *normGetVersion(void);

//===----------------------------------------------------------------------===//
// Modules
//===----------------------------------------------------------------------===//

/// A program that is compiled and linked into this process.
typedef struct NormCompiledModule NormCompiledModule;

/// Zero is every field's default, and later versions only add fields:
///
///     NormCompileOptions options = {.size = sizeof options, .target = "cpu"};
typedef struct NormCompileOptions {
  /// sizeof(NormCompileOptions).
  size_t size;
  /// "cpu", "cuda" or "cuda-sim". By default the device's, else "cpu".
  const char *target;
  /// "sm_75" to "sm_120". By default the device's, else "sm_90".
  const char *chip;
  /// The kind of schedule to prefer. By default the compiler chooses.
  const char *schedule;
  /// What messages and source locations call the source. By default "<input>".
  const char *sourceName;
  /// The one device that the functions will run on. It must outlive the module.
  /// GPU code that is compiled without one can be read but not run.
  NormDevice *device;
  /// Nonzero neither reads nor writes the disk cache.
  int64_t skipDiskCache;
} NormCompileOptions;

/// Compiles every public function in `size` bytes of MLIR text or bytecode.
/// Null `options` are the defaults.
NormStatus normCompile(const void *source, size_t size,
                       const NormCompileOptions *options,
                       NormCompiledModule **module);

/// No call of the module's functions may be running, on the host or a device.
/// Takes null.
void normModuleDestroy(NormCompiledModule *module);

/// Whether the code was read from the disk cache, and not compiled.
bool normModuleIsFromDiskCache(const NormCompiledModule *module);

/// The kernels' PTX, which is empty if there are none. Fails for "cpu".
NormStatus normModuleGetPTX(const NormCompiledModule *module, const char **ptx);

/// Both strings last until the visitor returns.
typedef void (*NormStageVisitor)(const char *name, const char *ir,
                                 void *userData);

/// Compiles the source again, and calls `visitor` with the whole program at
/// each stage: "input"; after each pass, under that pass's name in norm-opt;
/// and as optimized LLVM IR, in "device-llvm" if there are GPU kernels and in
/// "host-llvm". Names repeat, and the passes differ between versions.
NormStatus normModuleVisitStages(const NormCompiledModule *module,
                                 NormStageVisitor visitor, void *userData);

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

typedef enum NormValueKind {
  NORM_TENSOR = 0,
  NORM_SCALAR = 1,
  NORM_COMMUNICATOR = 2
} NormValueKind;

/// Integers are signed. An i1 takes a byte, which is 0 or 1. An `index` is an
/// i64.
typedef enum NormElementType {
  NORM_F16 = 0,
  NORM_BF16 = 1,
  NORM_F32 = 2,
  NORM_F64 = 3,
  NORM_I1 = 4,
  NORM_I8 = 5,
  NORM_I16 = 6,
  NORM_I32 = 7,
  NORM_I64 = 8,
  NORM_F8E4M3FN = 9,
  NORM_F8E5M2 = 10
} NormElementType;

/// The type of an argument or a result.
typedef struct NormType {
  NormValueKind kind;
  /// Means nothing for a communicator.
  NormElementType element;
  /// Zero unless this is a tensor.
  int64_t rank;
  /// A size per axis, which is -1 where it is dynamic.
  const int64_t *shape;
} NormType;

/// A public function. Later versions may add fields at the end.
typedef struct NormFunction {
  /// Without the `@`.
  const char *name;
  int64_t numArguments;
  int64_t numResults;
  /// The arguments' and then the results', as in the array of NormValue. Every
  /// result is a tensor.
  const NormType *types;
  NormQuery query;
  NormEntry entry;
} NormFunction;

int64_t normModuleGetNumFunctions(const NormCompiledModule *module);

/// In the source's order. Null if `index` is out of range.
const NormFunction *normModuleGetFunction(const NormCompiledModule *module,
                                          int64_t index);

NormStatus normModuleFindFunction(const NormCompiledModule *module,
                                  const char *name,
                                  const NormFunction **function);

//===----------------------------------------------------------------------===//
// Raising
//===----------------------------------------------------------------------===//

/// `place` is a location as MLIR prints it, such as `loc("name")`. Both strings
/// last until the visitor returns.
typedef void (*NormRaiseVisitor)(const char *place, const char *text,
                                 void *userData);

/// Runs `--norm-raise` on `size` bytes of MLIR text or bytecode.
/// Calls `visitor` with each remark, and last with a null `place` and the
/// resulting functions. Those have their locations, and need no aliases or
/// module round them.
NormStatus normRaise(const void *source, size_t size, NormRaiseVisitor visitor,
                     void *userData);

#ifdef __cplusplus
}
#endif

#endif // NORM_C_COMPILER_H
