//===- Fixture.cpp - Running LLVM IR on the simulator ---------------------===//

#include "Fixture.h"

#include "Target/Sim/SimulatorLowering.h"

#include "llvm/AsmParser/Parser.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

using namespace llvm;
using namespace mlir::norm;
using namespace mlir::norm::sim;

SimulatorTest::SimulatorTest() {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  reset(/*seed=*/0);
}

SimulatorTest::~SimulatorTest() = default;

void SimulatorTest::reset(uint64_t seed, size_t memoryBytes) {
  constexpr size_t kBytes = 65536;
  device = Simulator::create(*findChip("sm_90"), seed, memoryBytes);
  device->recordLaunches();
  x = upload(std::vector<char>(kBytes));
  y = allocate(kBytes);
}

void *SimulatorTest::allocate(size_t bytes) {
  void *memory = nullptr;
  EXPECT_EQ(device->allocate(bytes, &memory), NORM_SUCCESS);
  return memory;
}

std::string SimulatorTest::compile(const Source &source) {
  std::string text =
      R"(target triple = "nvptx64-nvidia-cuda"
    target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
    )" +
      source.globals + "\ndefine ptx_kernel void @k(ptr %x, ptr %y) " +
      source.attributes + R"( {
    entry:
      %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %bid = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
      %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
      %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
      %id.first = mul i32 %bid, %threads
      %id = add i32 %id.first, %tid
    )" +
      source.body + "\nret void\n}";
  auto context = std::make_unique<LLVMContext>();
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> ir = parseAssemblyString(text, diagnostic, *context);
  if (!ir)
    return (diagnostic.getMessage() + diagnostic.getLineContents()).str();
  if (verifyModule(*ir, &errs()))
    return "the test's IR is invalid";

  auto host = cantFail(orc::JITTargetMachineBuilder::detectHost());
  if (useBaselineCPU)
    host = orc::JITTargetMachineBuilder(host.getTargetTriple());
  if (Error error = lowerForSimulator(
          *ir, *cantFail(host.createTargetMachine()), "image"))
    return toString(std::move(error));

  jit = cantFail(orc::LLJITBuilder().setJITTargetMachineBuilder(host).create());
  orc::SymbolMap symbols;
  for (const LibrarySymbol &symbol : getLibrarySymbols())
    symbols[jit->mangleAndIntern(symbol.name)] = {
        orc::ExecutorAddr::fromPtr(symbol.address), JITSymbolFlags::Exported};
  cantFail(jit->getMainJITDylib().define(orc::absoluteSymbols(symbols)));
  cantFail(jit->addIRModule({std::move(ir), std::move(context)}));
  Expected<orc::ExecutorAddr> image = jit->lookup("image");
  if (!image)
    return toString(image.takeError());
  module.image = image->toPtr<void *>();
  return "";
}

std::string SimulatorTest::launch(int64_t blocks, int64_t threads,
                                  int64_t sharedBytes) {
  return launch({blocks, threads, sharedBytes});
}

std::string SimulatorTest::launch(const NormGrid &grid) {
  void *parameters[] = {static_cast<void *>(&x), static_cast<void *>(&y)};
  NormStatus status = device->launch(kernel, grid, parameters, nullptr);
  return status == NORM_SUCCESS ? "" : normGetLastError();
}

std::string SimulatorTest::run(const Source &source, int64_t blocks,
                               int64_t threads, int64_t sharedBytes) {
  std::string error = compile(source);
  return error.empty() ? launch(blocks, threads, sharedBytes) : error;
}

std::set<std::string> SimulatorTest::runOften(const Source &source,
                                              int64_t blocks, int64_t threads) {
  return runOften(source, {blocks, threads});
}

std::set<std::string> SimulatorTest::runOften(const Source &source,
                                              const NormGrid &grid) {
  if (std::string error = compile(source); !error.empty())
    return {error};
  std::set<std::string> outcomes;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    reset(seed);
    outcomes.insert(launch(grid));
  }
  return outcomes;
}

Counts SimulatorTest::count(const Source &source, int64_t blocks,
                            int64_t threads) {
  std::string error = run(source, blocks, threads);
  EXPECT_EQ(error, "");
  return error.empty() ? device->getLaunches().back().counts : Counts();
}

Source sim::copy(const std::string &type, int alignment) {
  std::string align = ", align " + std::to_string(alignment) + "\n";
  return {"%from = getelementptr " + type + ", ptr %x, i32 %id\n" +
          "%to = getelementptr " + type + ", ptr %y, i32 %id\n" + "%v = load " +
          type + ", ptr %from" + align + //
          "store " + type + " %v, ptr %to" + align};
}

std::string sim::only(const std::string &value, int which,
                      const std::string &code) {
  static int uses = 0;
  std::string name = std::to_string(++uses);
  return "\n%is." + name + " = icmp eq i32 %" + value + ", " +
         std::to_string(which) + "\nbr i1 %is." + name + ", label %then." +
         name + ", label %after." + name + "\nthen." + name + ":\n" + code +
         "\nbr label %after." + name + "\nafter." + name + ":\n";
}

void sim::PrintTo(const Counts &counts, std::ostream *stream) {
  *stream << "read " << counts.bytesRead << " + " << counts.parameterBytesRead
          << ", written " << counts.bytesWritten << " + "
          << counts.parameterBytesWritten << ", conflicts "
          << counts.bankConflicts << " (" << counts.panelBankConflicts
          << "), polls " << counts.barrierPolls;
}
