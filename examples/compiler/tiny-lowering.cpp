//===- tiny-lowering.cpp - norm's patterns in another compiler's pass -----===//
//
// Prints a module with its norm ops turned into linalg.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "norm/Conversion/NormToLinalg/NormToLinalg.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include <cstdlib>

using namespace mlir;

int main(int argc, char **argv) {
  MLIRContext context;
  // linalg brings the other dialects that the patterns create.
  context.loadDialect<func::FuncDialect, linalg::LinalgDialect,
                      norm::NormDialect, scf::SCFDialect>();
  OwningOpRef<ModuleOp> module =
      parseSourceFile<ModuleOp>(argc > 1 ? argv[1] : "-", &context);
  if (!module)
    return EXIT_FAILURE;

  RewritePatternSet patterns(&context);
  norm::populateNormToLinalgPatterns(patterns);
  if (failed(applyPatternsGreedily(*module, std::move(patterns))))
    return EXIT_FAILURE;
  module->print(llvm::outs());
  return EXIT_SUCCESS;
}
