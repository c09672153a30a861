//===- CAPITest.c - The C API, as a program in C sees it ------------------===//

#include "Check.h"
#include "norm-c/Compiler.h"
#include "norm-c/Context.h"

#include <pthread.h>

static const char source[] =
    "func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {\n"
    "  %y, %mean, %var, %count = norm.batch_norm %x epsilon(0.0)\n"
    "      : tensor<?x2xf32>\n"
    "  return %y : tensor<?x2xf32>\n"
    "}\n"
    "func.func @other(%a: index, %b: !norm.communicator) { return }\n";

static NormStatus compile(NormCompileOptions options,
                          NormCompiledModule **module) {
  options.size = sizeof options;
  return normCompile(source, strlen(source), &options, module);
}

/// Calls @main on the device, or on the host if that is null.
static void run(const NormCompiledModule *module, NormDevice *device,
                NormTrace *trace) {
  const NormFunction *function = NULL;
  CHECK_OK(normModuleFindFunction(module, "main", &function));
  float x[] = {1, 30, 3, 10}, y[4] = {0};
  int64_t xShape[] = {2, 2}, yShape[2] = {0}, bytes = -1;
  NormValue values[] = {{x, xShape}, {y, yShape}};
  CHECK_OK(function->query(values, &bytes));
  CHECK(yShape[0] == 2 && yShape[1] == 2 && bytes >= 0);

  NormContext context = {.device = device, .trace = trace};
  if (device) {
    CHECK_OK(normDeviceAllocate(device, bytes, &context.workspace));
    CHECK_OK(normDeviceAllocate(device, sizeof x, &values[0].data));
    CHECK_OK(normDeviceAllocate(device, sizeof y, &values[1].data));
    CHECK_OK(normDeviceCopyFromHost(device, values[0].data, x, sizeof x, NULL));
    CHECK_OK(function->entry(&context, values));
    CHECK_OK(normDeviceSynchronize(device, NULL));
    CHECK_OK(normDeviceCopyToHost(device, y, values[1].data, sizeof y, NULL));
    normDeviceFree(device, values[0].data);
    normDeviceFree(device, values[1].data);
    normDeviceFree(device, context.workspace);
  } else {
    context.workspace = aligned_alloc(64, (bytes / 64 + 1) * 64);
    CHECK_OK(function->entry(&context, values));
    free(context.workspace);
  }
  const float expected[] = {-1, 1, 1, -1};
  for (int i = 0; i < 4; ++i)
    CHECK(y[i] > expected[i] - 1e-6 && y[i] < expected[i] + 1e-6);
}

static void testSignatures(void) {
  CHECK(strcmp(normGetVersion(), NORM_VERSION) == 0);
  NormCompiledModule *module = NULL;
  CHECK_OK(normCompile(source, strlen(source), NULL, &module));
  CHECK(normModuleGetNumFunctions(module) == 2);
  CHECK(!normModuleGetFunction(module, 2) &&
        !normModuleGetFunction(module, -1));

  const NormFunction *function = normModuleGetFunction(module, 0);
  CHECK(strcmp(function->name, "main") == 0);
  CHECK(function->numArguments == 1 && function->numResults == 1);
  NormType y = function->types[1];
  CHECK(y.kind == NORM_TENSOR && y.element == NORM_F32 && y.rank == 2);
  CHECK(y.shape[0] == -1 && y.shape[1] == 2);

  CHECK_OK(normModuleFindFunction(module, "other", &function));
  CHECK(function->types[0].kind == NORM_SCALAR);
  CHECK(function->types[0].element == NORM_I64);
  CHECK(function->types[1].kind == NORM_COMMUNICATOR);
  CHECK_FAILS(normModuleFindFunction(module, "f", &function),
              "no public function @f; name one of @main, @other");
  normModuleDestroy(module);
}

static void testGPU(void) {
  NormDevice *device = NULL;
  if (normDeviceCreateCUDA(0, &device) != NORM_SUCCESS) {
    printf("skipped: %s\n", normGetLastError());
    return;
  }
  NormCompiledModule *module = NULL;
  CHECK_OK(compile((NormCompileOptions){.device = device}, &module));
  run(module, device, NULL);
  normModuleDestroy(module);
  normDeviceDestroy(device);
}

static void testSimulator(void) {
  NormDevice *device = NULL;
  CHECK_OK(normDeviceCreateSimulator("sm_80", 1, &device));
  CHECK(strcmp(normDeviceGetChip(device), "sm_80") == 0);
  NormCompiledModule *module = NULL;
  CHECK_OK(compile((NormCompileOptions){.device = device, .schedule = "split"},
                   &module));
  NormTrace *trace = normTraceCreate();
  run(module, device, trace);

  int64_t count = 0;
  CHECK_OK(normSimulatorGetCount(device, NORM_SIMULATOR_BYTES_READ, &count));
  CHECK(count > 0 && count % 32 == 0);
  CHECK_OK(normTraceGetCount(trace, NORM_TRACE_COLLECTIVES, &count));
  CHECK(count == 0);
  CHECK_OK(normTraceGetCount(trace, NORM_TRACE_LAUNCHES, &count));
  const char *kernel = NULL, *schedule = NULL, *ptx = NULL;
  CHECK_FAILS(normTraceGetLaunch(trace, count, &kernel, &schedule),
              "no launch");
  CHECK_OK(normTraceGetLaunch(trace, 0, &kernel, &schedule));
  CHECK(strstr(schedule, "split"));
  CHECK_OK(normModuleGetPTX(module, &ptx));
  CHECK(strstr(ptx, ".target sm_80") && strstr(ptx, kernel));
  CHECK_FAILS(normTraceGetCount(trace, (NormTraceCount)7, &count),
              "no count 7");
  normTraceDestroy(trace);
  normModuleDestroy(module);

  CHECK_FAILS(
      compile((NormCompileOptions){.target = "cpu", .device = device}, &module),
      "cannot compile for cpu on a cuda-sim device");
  normDeviceDestroy(device);
}

static void noteStage(const char *name, const char *ir, void *seen) {
  static const char *const stages[][2] = {{"input", "norm.batch_norm"},
                                          {"norm-decompose", "norm.moments"},
                                          {"device-llvm", "ptx_kernel"},
                                          {"host-llvm", "@normRtLaunch"}};
  int *next = seen;
  CHECK(*name && *next < 4);
  if (strcmp(name, stages[*next][0]) == 0)
    CHECK(strstr(ir, stages[(*next)++][1]));
}

static void noteRaised(const char *place, const char *text, void *calls) {
  CHECK(!place && strstr(text, "func.func @f") && !strstr(text, "module"));
  ++*(int *)calls;
}

static void testRaising(void) {
  static const char source[] = "func.func @f() { return }";
  int calls = 0;
  CHECK_OK(normRaise(source, sizeof source - 1, noteRaised, &calls));
  CHECK_FAILS(normRaise(source, 9, noteRaised, &calls), "<input>:1:");
  CHECK(calls == 1);
}

static void testReadingGPUCode(void) {
  NormCompiledModule *module = NULL;
  CHECK_OK(compile((NormCompileOptions){.target = "cuda", .chip = "sm_75"},
                   &module));
  const char *ptx = NULL;
  CHECK_OK(normModuleGetPTX(module, &ptx));
  CHECK(strstr(ptx, ".target sm_75"));
  int seen = 0;
  CHECK_OK(normModuleVisitStages(module, noteStage, &seen));
  CHECK(seen == 4);
  CHECK_FAILS(normModuleGetFunction(module, 0)->entry(&(NormContext){0}, NULL),
              "compiled without a device");
  normModuleDestroy(module);
}

static void testErrors(void) {
  NormCompiledModule *module = NULL;
  NormCompileOptions named = {.size = sizeof named, .sourceName = "a.mlir"};
  CHECK_FAILS(normCompile("\nnonsense", 9, &named, &module), "a.mlir:2:1");
  CHECK(!module);
  CHECK_FAILS(compile((NormCompileOptions){.target = "tpu"}, &module),
              "unknown target 'tpu'");
  CHECK_FAILS(compile((NormCompileOptions){.chip = "sm_1"}, &module),
              "unknown chip 'sm_1'");
  CHECK_FAILS(compile((NormCompileOptions){.schedule = "fast"}, &module),
              "fast");
  NormDevice *device = NULL;
  CHECK_FAILS(normDeviceCreateSimulator("sm_1", 0, &device), "unknown chip");
  CHECK(normDeviceCreateCUDA(-1, &device) == NORM_FAILURE && !device);
  NormCommunicator *communicator = NULL;
  CHECK_FAILS(normCommunicatorCreateMPI(&named, 1, &communicator),
              "before MPI is initialized");

  CHECK_OK(normCompile(NULL, 0, NULL, &module));
  CHECK(normModuleGetNumFunctions(module) == 0);
  const char *ptx = NULL;
  CHECK_FAILS(normModuleGetPTX(module, &ptx), "has no PTX");
  normModuleDestroy(module);
}

static void testOptionsOfOtherVersions(void) {
  NormCompiledModule *module = NULL;
  struct {
    NormCompileOptions known;
    int64_t added;
  } newer = {0};
  CHECK_FAILS(normCompile("", 0, &newer.known, &module), "size is 0");
  newer.known.size = sizeof newer;
  CHECK_OK(normCompile("", 0, &newer.known, &module));
  normModuleDestroy(module);
  newer.added = 1;
  CHECK_FAILS(normCompile("", 0, &newer.known, &module), "newer library");
}

static bool runsFromCache(NormCompileOptions options) {
  NormCompiledModule *module = NULL;
  CHECK_OK(compile(options, &module));
  run(module, options.device, NULL);
  bool hit = normModuleIsFromDiskCache(module);
  normModuleDestroy(module);
  return hit;
}

static void testDiskCache(void) {
  NormDevice *device = NULL;
  CHECK_OK(normDeviceCreateSimulator(NULL, 0, &device));
  NormCompileOptions skip = {.skipDiskCache = 1};
  CHECK(!runsFromCache(skip));
  CHECK(!runsFromCache((NormCompileOptions){0}));
  CHECK(runsFromCache((NormCompileOptions){0}));
  CHECK(!runsFromCache(skip));
  CHECK(!runsFromCache((NormCompileOptions){.device = device}));
  CHECK(runsFromCache((NormCompileOptions){.device = device}));
  normDeviceDestroy(device);
}

typedef struct Shared {
  NormDevice *device;
  NormCompiledModule *module;
} Shared;

static void *work(void *state) {
  const Shared *shared = state;
  runsFromCache((NormCompileOptions){0});
  for (int i = 0; i < 10; ++i)
    run(shared->module, shared->device, NULL);
  CHECK(!*normGetLastError());
  return NULL;
}

static void testThreads(void) {
  Shared shared = {0};
  CHECK_FAILS(normDeviceCreateSimulator("", 0, &shared.device), "unknown chip");
  CHECK_OK(normDeviceCreateSimulator(NULL, 0, &shared.device));
  CHECK_OK(
      compile((NormCompileOptions){.device = shared.device}, &shared.module));
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i)
    CHECK(pthread_create(&threads[i], NULL, work, &shared) == 0);
  for (int i = 0; i < 4; ++i)
    CHECK(pthread_join(threads[i], NULL) == 0);
  normModuleDestroy(shared.module);
  normDeviceDestroy(shared.device);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
  } tests[] = {{"DiskCache", testDiskCache},
               {"Errors", testErrors},
               {"GPU", testGPU},
               {"OptionsOfOtherVersions", testOptionsOfOtherVersions},
               {"Raising", testRaising},
               {"ReadingGPUCode", testReadingGPUCode},
               {"Signatures", testSignatures},
               {"Simulator", testSimulator},
               {"Threads", testThreads}};
  for (size_t i = 0; argc == 2 && i < sizeof tests / sizeof *tests; ++i)
    if (strcmp(argv[1], tests[i].name) == 0) {
      tests[i].run();
      return EXIT_SUCCESS;
    }
  fputs("usage: NormCAPITests <test>\n", stderr);
  return EXIT_FAILURE;
}
