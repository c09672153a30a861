//===- Options.cpp - The command line of norm-run -------------------------===//

#include "Options.h"

#include "Command.h"
#include "Support/MakeError.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ManagedStatic.h"

using namespace mlir::norm;
using llvm::Error;
using llvm::StringRef;
namespace cl = llvm::cl;

namespace {
/// An option with a value, in the command's category.
template <typename Base>
struct Flag : Base {
  template <typename... Modifiers>
  Flag(StringRef name, StringRef value, StringRef description,
       const Modifiers &...modifiers)
      : Base(name, cl::value_desc(value), cl::desc(description),
             cl::cat(getCommandCategory()), modifiers...) {}
};
using Text = Flag<cl::opt<std::string>>;
using Texts = Flag<cl::list<std::string>>;
using Switch = Flag<cl::opt<bool>>;
using Number = Flag<cl::opt<uint64_t>>;

struct Flags {
  cl::opt<std::string> program{cl::Positional, cl::desc("<program.mlir>"),
                               cl::cat(getCommandCategory())};
  Text function{"function", "name",
                "What to run (default: @main, or the only public function)"};
  Text target{"target", "name",
              "cpu, cuda or cuda-sim (default: cuda if there is a GPU, else "
              "cpu)"};
  Text chip{"chip", "name",
            "sm_75 to sm_120 (default: the GPU present, else sm_90)"};
  Text cpu{"cpu", "name",
           "Use only this CPU's instructions, such as x86-64-v3's"};
  Text schedule{"schedule", "kind", "Prefer this kind of schedule"};
  Texts inputs{"input", "file.npy",
               "The next argument; {rank} stands for the rank"};
  Texts outputs{"output", "file.npy",
                "The next result, or with {result} in it, all the rest"};
  Text report{"report", "file.json",
              "Record launches, collectives and memory traffic"};
  Switch randomInputs{"random-inputs", "",
                      "Make up the arguments that have no --input"};
  Number seed{"seed", "n", "The seed of --random-inputs"};
  Texts shapes{"shape", "argument:2x3x4", "The shape of a random input"};
  Texts inPlace{"in-place", "result:argument",
                "Give a result an argument's buffer; both count from 0"};
  Switch misalign{"misalign", "",
                  "Start every tensor one element past an aligned address",
                  cl::Hidden};
  Switch check{"check", "", "Hold the results to the accuracy contract"};
  Flag<cl::opt<unsigned>> repeat{"repeat", "n",
                                 "Time this many calls after the first"};
  Number simulatorSeed{"sim-seed", "n",
                       "The seed of the order in which cuda-sim runs threads"};
  Flag<cl::opt<double>> timeout{
      "timeout", "seconds", "How long to wait for other ranks (default: 600)",
      cl::init(runtime::kDefaultTimeout.count())};
};
} // namespace

/// Made on first use, because in a wheel the commands share one library and
/// some of their flags' names.
static llvm::ManagedStatic<Flags> flags;

void RunOptions::registerFlags() { *flags; }

static std::string fillIn(StringRef path, StringRef placeholder,
                          int64_t value) {
  return llvm::join(llvm::to_vector(llvm::split(path, placeholder)),
                    std::to_string(value));
}

static Error parseShapes(std::map<unsigned, Shape> &shapes) {
  for (StringRef text : flags->shapes) {
    auto [position, sizes] = text.split(':');
    unsigned argument;
    bool isBad = position.getAsInteger(10, argument);
    Shape shape;
    for (StringRef size : llvm::split(sizes, 'x'))
      isBad |= size.getAsInteger(10, shape.emplace_back()) || shape.back() < 0;
    if (isBad)
      return makeError("cannot read --shape={0}; give an argument's position "
                       "and its sizes, as in --shape=0:8x64x7x7",
                       text);
    shapes[argument] = shape;
  }
  if (!shapes.empty() && !flags->randomInputs)
    return makeError("--shape is for made-up inputs; add --random-inputs");
  return Error::success();
}

static Error parseInPlace(std::map<unsigned, unsigned> &inPlace) {
  for (StringRef text : flags->inPlace) {
    auto [left, right] = text.split(':');
    unsigned result, argument;
    if (left.getAsInteger(10, result) || right.getAsInteger(10, argument))
      return makeError("cannot read --in-place={0}; give a result's position "
                       "and an argument's, as in --in-place=0:0",
                       text);
    if (llvm::is_contained(llvm::make_second_range(inPlace), argument) ||
        !inPlace.try_emplace(result, argument).second)
      return makeError("--in-place={0} repeats a result or an argument; name "
                       "each once",
                       text);
  }
  return Error::success();
}

llvm::Expected<RunOptions> RunOptions::get(int rank) {
  RunOptions options;
  if (flags->program.empty())
    return makeError("no program; name a .mlir file, or - for standard input");
  if (!flags->target.empty())
    if (Error error = parseTarget(flags->target).moveInto(options.target))
      return error;
  options.chip = findChip(flags->chip);
  if (!options.chip && !flags->chip.empty())
    return llvm::createStringError(describeUnknownChip(flags->chip));
  if (!(flags->timeout > 0))
    return makeError("--timeout must be a positive number of seconds");
  if (flags->repeat && options.target == Target::CUDASim)
    return makeError("--repeat times calls, and cuda-sim says nothing about "
                     "time; use --target=cpu or --target=cuda");
  if (Error error = parseShapes(options.shapes))
    return error;
  if (Error error = parseInPlace(options.inPlace))
    return error;

  auto expand = [&](StringRef path) { return fillIn(path, "{rank}", rank); };
  options.program = expand(flags->program);
  llvm::append_range(options.inputs, llvm::map_range(flags->inputs, expand));
  llvm::append_range(options.outputs, llvm::map_range(flags->outputs, expand));
  options.report = expand(flags->report);
  options.function = flags->function;
  options.cpu = flags->cpu;
  options.schedule = flags->schedule;
  options.randomInputs = flags->randomInputs;
  options.seed = flags->seed;
  options.offset = flags->misalign ? 1 : 0;
  options.check = flags->check;
  options.repeat = flags->repeat;
  options.simulatorSeed = flags->simulatorSeed;
  options.timeout = runtime::Seconds(flags->timeout.getValue());
  return options;
}

llvm::Expected<std::vector<std::string>>
RunOptions::getOutputPaths(const Signature &signature) const {
  constexpr StringRef kPlaceholder = "{result}";
  size_t results = signature.results.size();
  std::vector<std::string> paths;
  for (StringRef pattern : outputs) {
    if (!pattern.contains(kPlaceholder))
      paths.push_back(pattern.str());
    else
      while (paths.size() < results)
        paths.push_back(fillIn(pattern, kPlaceholder, paths.size()));
  }
  if (paths.size() > results)
    return makeError("@{0} has {1} result(s) but there are {2} outputs; give "
                     "at most one --output for each",
                     signature.name, results, paths.size());
  return paths;
}
