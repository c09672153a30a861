//===- RanksTest.c - The C API's communicators, on three ranks ------------===//

#include "Check.h"
#include "norm-c/Compiler.h"
#include "norm-c/Context.h"

#include <mpi.h>

static const char source[] =
    "func.func @main(%x: tensor<1x1xf64>, %comm: !norm.communicator)\n"
    "    -> tensor<1xf64> {\n"
    "  %y, %mean, %var, %count = norm.sync_batch_norm %x over %comm\n"
    "      : tensor<1x1xf64>\n"
    "  return %mean : tensor<1xf64>\n"
    "}\n";

static double getMean(const NormFunction *function,
                      NormCommunicator *communicator, double x) {
  double mean = 0;
  int64_t xShape[] = {1, 1}, meanShape[1], bytes = 0, collectives = 0;
  NormValue values[] = {{&x, xShape}, {communicator, NULL}, {&mean, meanShape}};
  CHECK_OK(function->query(values, &bytes));
  NormContext context = {.workspace = aligned_alloc(64, (bytes / 64 + 1) * 64),
                         .trace = normTraceCreate()};
  CHECK_OK(function->entry(&context, values));
  CHECK_OK(
      normTraceGetCount(context.trace, NORM_TRACE_COLLECTIVES, &collectives));
  CHECK(collectives == (normCommunicatorGetSize(communicator) > 1));
  normTraceDestroy(context.trace);
  free(context.workspace);
  return mean;
}

int main(void) {
  MPI_Init(NULL, NULL);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  NormCompiledModule *module = NULL;
  CHECK_OK(normCompile(source, strlen(source), NULL, &module));
  const NormFunction *function = normModuleGetFunction(module, 0);

  // Ranks 0 and 2 are one group, and rank 1 is alone.
  MPI_Comm half = MPI_COMM_NULL, both = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  NormCommunicator *world = NULL, *group = NULL, *refused = NULL;
  CHECK_OK(normCommunicatorCreateMPI(MPI_COMM_WORLD, 60, &world));
  CHECK_OK(normCommunicatorCreateMPI(half, 60, &group));
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &both);
  CHECK_FAILS(normCommunicatorCreateMPI(both, 60, &refused),
              "intercommunicator");
  MPI_Comm_free(&both);
  MPI_Comm_free(&half);

  CHECK(normCommunicatorGetRank(group) == rank / 2);
  const double x[] = {1, 1, 7};
  normCommunicatorSetLayerName(world, "stem");
  normCommunicatorSetLayerName(group, NULL);
  CHECK(getMean(function, world, x[rank]) == 3);
  CHECK(getMean(function, group, x[rank]) == (rank == 1 ? 1 : 4));

  CHECK_FAILS(normCommunicatorCreateMPI(MPI_COMM_NULL, 60, &refused),
              "MPI_COMM_NULL");
#if defined(MPICH) && !defined(MPI_ABI_VERSION)
  CHECK_FAILS(normCommunicatorCreateMPI(&half, 60, &refused),
              "pass the MPI_Comm itself");
#endif
  CHECK_FAILS(normCommunicatorCreateMPI(MPI_COMM_WORLD, 0, &refused),
              "positive timeout");
  CHECK_FAILS(normCommunicatorSetTimeout(world, -1), "positive timeout");
  normCommunicatorDestroy(group);
  normModuleDestroy(module);

  MPI_Finalize();
  CHECK_FAILS(normCommunicatorCreateMPI(MPI_COMM_WORLD, 60, &refused),
              "after MPI is finalized");
  normCommunicatorDestroy(world);
  return EXIT_SUCCESS;
}
