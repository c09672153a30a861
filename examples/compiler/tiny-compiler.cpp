//===- tiny-compiler.cpp - A compiler that embeds norm --------------------===//
//
// Compiles a function of static f32 tensors, calls it, and prints each result
// on a line. Element i of argument k is sin((i + 1) (i + k + 1)).
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "norm/Compiler/Executable.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"
#include "norm/InitAll.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

using namespace mlir;

static const llvm::ExitOnError check("tiny-compiler: ");

[[noreturn]] static void fail(const char *message) {
  std::fprintf(stderr, "tiny-compiler: %s\n", message);
  std::exit(EXIT_FAILURE);
}

namespace {
struct Tensor {
  explicit Tensor(const norm::ValueType &type) : shape(type.shape) {
    if (type.kind != norm::ValueType::Kind::Tensor ||
        type.element != norm::ElementType::F32 ||
        ShapedType::isDynamicShape(shape))
      fail("use static tensors of f32");
    elements.resize(ShapedType::getNumElements(shape));
  }

  norm::Shape shape;
  std::vector<float> elements;
};

/// A workspace is aligned as this is.
struct alignas(64) Line {
  char bytes[64];
};
} // namespace

static void call(const norm::Executable::Function &function) {
  const norm::Signature &signature = function.signature;
  std::vector<Tensor> tensors;
  for (auto [k, type] : llvm::enumerate(signature.arguments))
    for (auto [i, x] : llvm::enumerate(tensors.emplace_back(type).elements))
      x = static_cast<float>(std::sin((i + 1) * (i + k + 1)));
  for (const norm::ValueType &type : signature.results)
    tensors.emplace_back(type);

  SmallVector<NormValue> values;
  for (Tensor &tensor : tensors)
    values.push_back({tensor.elements.data(), tensor.shape.data()});
  int64_t bytes = check(function.query(values));
  std::vector<Line> workspace(bytes / sizeof(Line) + 1);
  NormContext context{};
  context.workspace = workspace.data();
  check(function.run(context, values));

  for (const Tensor &result :
       ArrayRef(tensors).take_back(signature.results.size())) {
    for (float y : result.elements)
      std::printf("%.9g ", y);
    std::printf("\n");
  }
}

int main(int argc, char **argv) {
  if (argc != 2)
    fail("name one .mlir file");

  DialectRegistry registry;
  norm::registerAllDialects(registry);
  MLIRContext context(registry);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  if (!module)
    return EXIT_FAILURE;

  // Your own passes go here, before or after norm's.
  PassManager passes(&context);
  passes.addPass(norm::createDecomposePass());
  passes.addPass(createCanonicalizerPass());
  if (failed(passes.run(*module)))
    return EXIT_FAILURE;

  norm::CompileOptions options;
  options.target = norm::Target::CPU;
  norm::CompiledProgram program = check(norm::compile(*module, options));
  auto executable =
      check(norm::Executable::load(std::move(program), /*device=*/nullptr));
  for (const norm::Executable::Function &function : executable->getFunctions())
    call(function);
  return EXIT_SUCCESS;
}
