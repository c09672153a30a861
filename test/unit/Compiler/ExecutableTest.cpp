//===- ExecutableTest.cpp - Tests of compiling and calling from C++ -------===//

#include "norm/Compiler/Executable.h"

#include "Compiler/Program.h"
#include "Compiler/Toolchain.h"

#include <gmock/gmock.h>

#include <sys/resource.h>

#include <csignal>

using namespace mlir::norm;
using namespace testing;
using llvm::StringRef;

static constexpr llvm::StringLiteral kNegate = R"(
  func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
    %y = arith.negf %x : tensor<?xf32>
    return %y : tensor<?xf32>
  })";

static CompiledProgram compileText(StringRef text,
                                   Target target = Target::CPU) {
  CompileOptions options;
  options.target = target;
  return cantFail(
      compile(cantFail(Program::parse(text, "test"))->getModule(), options));
}

/// Runs the program's one function. Returns its error, or nothing.
static std::string run(const CompiledProgram &program,
                       llvm::ArrayRef<NormValue> values) {
  auto executable = cantFail(Executable::load(program, /*device=*/nullptr));
  return toString(executable->getFunctions().front().run({}, values));
}

TEST(CompiledProgram, ShowsItsTargetSignaturesAndPTX) {
  CompiledProgram program = compileText(kNegate, Target::CUDA);
  EXPECT_EQ(program.getTarget(), Target::CUDA);
  EXPECT_THAT(program.getSignatures(),
              ElementsAre(FieldsAre("main", SizeIs(1), SizeIs(1))));
  EXPECT_THAT(program.getPTX().str(), HasSubstr(".entry"));
  EXPECT_EQ(compileText(kNegate, Target::CUDASim).getPTX(), "");
}

TEST(Executable, RefusesTooFewValues) {
  auto executable = cantFail(Executable::load(compileText(kNegate), nullptr));
  const Executable::Function &function = executable->getFunctions().front();
  auto message = HasSubstr("@main was given 0 values; give it 2");
  EXPECT_THAT(toString(function.query({}).takeError()), message);
  EXPECT_THAT(toString(function.run({}, {})), message);
}

TEST(SharedBuffer, IsRefusedForATranspose) {
  CompiledProgram program = compileText(R"(
    func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
      %empty = tensor.empty() : tensor<3x2xf32>
      %y = linalg.transpose ins(%x : tensor<2x3xf32>)
          outs(%empty : tensor<3x2xf32>) permutation = [1, 0]
      return %y : tensor<3x2xf32>
    })");
  std::vector<float> x = {0, 1, 2, 3, 4, 5}, y(6);
  int64_t from[] = {2, 3}, to[] = {3, 2};
  EXPECT_THAT(run(program, {{x.data(), from}, {x.data(), to}}),
              HasSubstr("result 0 cannot share the buffer of argument 0"));
  EXPECT_EQ(run(program, {{x.data(), from}, {y.data(), to}}), "");
  EXPECT_THAT(y, ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(SharedBuffer, IsRefusedForWiderElements) {
  CompiledProgram program = compileText(R"(
    func.func @main(%x: tensor<64xf32>) -> tensor<64xf64> {
      %y = arith.extf %x : tensor<64xf32> to tensor<64xf64>
      return %y : tensor<64xf64>
    })");
  int64_t size = 64;
  std::vector<double> both(size);
  EXPECT_THAT(run(program, {{both.data(), &size}, {both.data(), &size}}),
              HasSubstr("result 0 cannot share the buffer of argument 0"));
}

TEST(SharedBuffer, IsAllowedForAReshapeOrAnEmptyArgument) {
  CompiledProgram program = compileText(R"(
    func.func @main(%x: tensor<2x2xf32>, %more: tensor<?xf32>)
        -> (tensor<4xf32>, tensor<?xf32>) {
      %negated = arith.negf %x : tensor<2x2xf32>
      %y = tensor.collapse_shape %negated [[0, 1]]
          : tensor<2x2xf32> into tensor<4xf32>
      return %y, %more : tensor<4xf32>, tensor<?xf32>
    })");
  std::vector<float> x = {1, 2, 3, 4};
  int64_t square[] = {2, 2}, flat = 4, none = 0;
  EXPECT_EQ(run(program, {{x.data(), square},
                          {x.data(), &none},
                          {x.data(), &flat},
                          {x.data(), &none}}),
            "");
  EXPECT_THAT(x, ElementsAre(-1, -2, -3, -4));
}

TEST(ToolchainDeathTest, SurvivesAFullDisk) {
  auto link = [] {
    rlimit limit{1000, 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    llvm::errs() << toString(
        linkSharedLibrary(std::string(2000, 'x'), "", "lib.so").takeError());
    _exit(EXIT_SUCCESS);
  };
  EXPECT_EXIT(link(), ExitedWithCode(EXIT_SUCCESS), "cannot write.*TMPDIR");
}
