//===- Job.cpp - The steps of norm-run ------------------------------------===//

#include "Job.h"

#include "Command.h"
#include "Runtime/CUDA/CUDADevice.h"
#include "Support/MakeError.h"
#include "Support/Npy.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;

bool Job::run() {
  for (auto step : {&Job::compileProgram, &Job::prepareCall, &Job::connectGPUs,
                    &Job::callFunction, &Job::checkResults, &Job::stageOutputs,
                    &Job::printText, &Job::commitOutputs})
    if (!ranks.agree((this->*step)()))
      return false;
  // Held back so that a failure is the only message.
  for (const std::string &note : notes)
    printNote(ranks.getLabel() + note);
  return true;
}

Error Job::openDevice() {
  CompileOptions &chosen = report.options;
  if (options.target.value_or(Target::CUDA) == Target::CUDA)
    device = runtime::openCUDADevice(ranks.chooseGPU());
  chosen.target = options.target.value_or(device ? Target::CUDA : Target::CPU);
  chosen.cpu = options.cpu;
  chosen.schedule = options.schedule;
  if (chosen.target == Target::CUDA && !device)
    return makeError("cannot run on cuda: {0}; use --target=cpu, or "
                     "--target=cuda-sim to simulate a GPU",
                     normGetLastError());

  if (options.chip)
    chosen.chip = describeChip(*options.chip);
  else if (device)
    chosen.chip = device->getChip();
  if (chosen.target == Target::CUDASim) {
    auto simulator =
        sim::Simulator::create(*findChip(chosen.chip), options.simulatorSeed);
    simulator->recordLaunches();
    report.simulator = simulator.get();
    device = std::move(simulator);
  }
  return Error::success();
}

Error Job::compileProgram() {
  if (Error error = RunOptions::get(ranks.getRank()).moveInto(options))
    return error;
  ranks.setTimeout(options.timeout);
  if (Error error = openDevice())
    return error;
  if (Error error = Program::load(options.program).moveInto(program))
    return error;
  if (Error error = program->keepOnly(options.function).moveInto(function))
    return error;
  Expected<CompiledProgram> compiled =
      compile(program->getModule(), report.options);
  if (!compiled)
    return compiled.takeError();
  return Executable::load(std::move(*compiled), device.get())
      .moveInto(executable);
}

Error Job::checkOutputPaths() {
  std::vector<std::string> paths = outputPaths;
  if (!options.report.empty()) {
    paths.push_back(options.report);
    // A result may replace an input, as a running statistic does.
    for (const std::string &input : options.inputs)
      if (Error error = OutputFiles::checkSpares(options.report, input))
        return error;
  }
  llvm::StringSet<> seen;
  for (const std::string &path : paths) {
    if (Error error = OutputFiles::checkWritable(path))
      return error;
    if (Error error = OutputFiles::checkSpares(path, options.program))
      return error;
    std::string file = OutputFiles::resolve(path);
    if (!file.empty() && !seen.insert(file).second)
      return makeError("two outputs go to '{0}'; give each its own path", path);
  }
  return Error::success();
}

Error Job::prepareCall() {
  const Executable::Function &compiled = executable->getFunctions().front();
  if (Error error =
          options.getOutputPaths(compiled.signature).moveInto(outputPaths))
    return error;
  if (Error error = checkOutputPaths())
    return error;
  Expected<Arguments> arguments =
      getArguments(function, compiled, options, ranks.getRank(), notes);
  if (!arguments)
    return arguments.takeError();
  return call
      .emplace(compiled, device.get(), ranks.getWorld(), std::move(*arguments))
      .prepare(options);
}

Error Job::connectGPUs() {
  std::string note;
  bool isOnGPU = report.options.target == Target::CUDA;
  if (Error error =
          ranks.connectGPUs(isOnGPU ? device.get() : nullptr).moveInto(note))
    return error;
  if (!note.empty())
    notes.push_back(note);
  return Error::success();
}

Error Job::callFunction() {
  if (Error error = call->run(&report.trace).takeError())
    return error;
  for (unsigned i = 0; i < options.repeat; ++i)
    if (Error error = call->run(/*trace=*/nullptr)
                          .moveInto(report.seconds.emplace_back()))
      return error;
  if (!options.schedule.empty() &&
      llvm::none_of(report.trace.launches, [&](const NormTrace::Launch &each) {
        return StringRef(each.schedule).contains("kind = " + options.schedule);
      }))
    notes.push_back(
        "no launch has the schedule " + options.schedule +
        ": it does not suit this program and target, or the "
        "program has schedules of its own; --report names those that ran");
  report.function = function.getName();
  report.rank = ranks.getRank();
  report.ranks = ranks.getSize();
  report.workspaceBytes = call->getWorkspaceBytes();
  report.results = call->getResults();
  return call->fetchResults();
}

Error Job::checkResults() {
  if (!options.check)
    return Error::success();
  auto allGather = [&](StringRef message) { return ranks.allGather(message); };
  if (Error error = compareWithReference(function, call->getArguments(),
                                         report.results, allGather)
                        .moveInto(report.deviations))
    return error;
  Error verdict = report.getVerdict();
  if (verdict)
    llvm::consumeError(printText());
  return verdict;
}

namespace {
/// What a rank is about to write, as hashes. A path of 0 is no file.
struct Claim {
  uint64_t path = 0;
  uint64_t contents = 0;
};
} // namespace

static uint64_t hashPath(StringRef path) {
  std::string file = path.empty() ? "" : OutputFiles::resolve(path);
  return file.empty() ? 0 : llvm::xxh3_64bits(file);
}

// Ranks that name the same file leave it to the first of them. That is right
// for a result only if they hold the same one, as they do global statistics.
Error Job::stageOutputs() {
  std::vector<Claim> mine(report.results.size() + 1);
  if (ranks.getSize() > 1) {
    for (auto [path, result, claim] :
         llvm::zip(outputPaths, report.results, mine))
      claim = {hashPath(path),
               llvm::xxh3_64bits(result->describe()) ^
                   llvm::xxh3_64bits(
                       StringRef(result->getData(), result->getByteSize()))};
    mine.back().path = hashPath(options.report);
  }
  Expected<std::string> gathered =
      ranks.allGather({reinterpret_cast<const char *>(mine.data()),
                       mine.size() * sizeof(Claim)});
  if (!gathered)
    return gathered.takeError();
  std::vector<Claim> earlier(mine.size() * ranks.getRank());
  std::copy_n(gathered->data(), earlier.size() * sizeof(Claim),
              reinterpret_cast<char *>(earlier.data()));

  auto stage = [&](StringRef path, const Claim &claim,
                   OutputFiles::Writer writer) -> Error {
    auto rival = llvm::find_if(earlier, [&](const Claim &other) {
      return claim.path != 0 && other.path == claim.path;
    });
    if (rival == earlier.end())
      return files.add(path, std::move(writer));
    if (rival->contents == claim.contents)
      return Error::success();
    return makeError("rank {0} writes other values to '{1}'; put {{rank} in "
                     "the path",
                     (rival - earlier.begin()) / mine.size(), path);
  };
  for (auto [path, result, claim] :
       llvm::zip(outputPaths, report.results, mine))
    if (Error error = stage(path, claim, [tensor = result](raw_ostream &os) {
          writeNpy(*tensor, os);
        }))
      return error;
  if (options.report.empty())
    return Error::success();
  return stage(options.report, mine.back(),
               [this](raw_ostream &os) { report.writeJSON(os); });
}

Error Job::printText() {
  std::string text = report.getText(ranks.getLabel(), outputPaths.size());
  // Standard output may be taken by a file's contents.
  if (OutputFiles::isStandardOutput(options.report) ||
      llvm::any_of(outputPaths, OutputFiles::isStandardOutput)) {
    llvm::errs() << text;
    return Error::success();
  }
  OutputFiles terminal;
  if (Error error = terminal.add("-", [&](raw_ostream &os) { os << text; }))
    return error;
  return terminal.commit();
}
