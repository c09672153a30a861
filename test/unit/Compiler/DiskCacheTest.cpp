//===- DiskCacheTest.cpp - Tests of the disk cache ------------------------===//

#include "Compiler/DiskCache.h"

#include "Compiler/Contents.h"
#include "Compiler/Serialization.h"
#include "llvm/Support/FileSystem.h"

#include <gmock/gmock.h>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

using namespace mlir::norm;
using namespace testing;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

static constexpr uid_t kNobody = 65534;

static CompiledProgram makeProgram(size_t codeBytes = 1000) {
  ValueType tensor{ValueType::Kind::Tensor,
                   ElementType::BF16,
                   {INT64_MIN, int64_t{1} << 40, 0}};
  ValueType scalar{ValueType::Kind::Scalar, ElementType::I64, {}};
  return CompiledProgram({Target::CUDASim,
                          "znver4",
                          "x86_64-linux-gnu",
                          {{"f", {tensor, scalar}, {tensor}}, {"g", {}, {}}},
                          std::string(codeBytes, '\0'),
                          "kernels",
                          "\xff code"});
}

/// Starts a process that succeeds if `body` returns true.
template <typename Body>
static pid_t spawn(Body body) {
  pid_t child = fork();
  if (child == 0)
    _exit(body() ? EXIT_SUCCESS : EXIT_FAILURE);
  return child;
}

static bool succeeds(pid_t child) {
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

namespace {
class Cache : public Test {
protected:
  static fs::path makeRoot() {
    llvm::SmallString<128> path;
    EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("norm-cache", path));
    return path.c_str();
  }

  ~Cache() override { fs::remove_all(root); }

  std::vector<std::string> list() const {
    std::vector<std::string> names;
    for (const auto &file : fs::directory_iterator(directory))
      names.push_back(file.path().filename());
    return names;
  }

  fs::path root = makeRoot();
  /// It has room for three entries of the default size.
  DiskCache cache{root.c_str(), 4500};
  fs::path directory = cache.getDirectory().str();
};

class CacheVariables : public Cache {
protected:
  CacheVariables() {
    for (const char *name : {"NORM_CACHE_DIR", "NORM_CACHE_SIZE",
                             "NORM_CACHE_DISABLE", "XDG_CACHE_HOME"})
      unsetenv(name);
    setenv("HOME", root.c_str(), /*replace=*/1);
  }

  static std::optional<DiskCache> openWith(const char *name,
                                           const char *value) {
    setenv(name, value, /*replace=*/1);
    return cantFail(DiskCache::fromEnvironment());
  }
};
} // namespace

TEST(Serialization, ReadsExactlyOneProgram) {
  std::string bytes = serializeProgram(makeProgram(/*codeBytes=*/10));
  EXPECT_TRUE(deserializeProgram(bytes));
  EXPECT_FALSE(deserializeProgram(bytes + '\0'));
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_FALSE(deserializeProgram(bytes.substr(0, size)));
  EXPECT_FALSE(deserializeProgram("\3" + bytes.substr(1))) << "no such target";
  // After the target and two empty names comes the number of functions.
  std::string huge(4 * sizeof(int64_t), '\0');
  huge[3 * sizeof(int64_t) + 4] = 4;
  EXPECT_FALSE(deserializeProgram(huge)) << "2^34 functions";
}

TEST(CacheKey, DependsOnEveryInput) {
  std::set keys = {
      getCacheKey("ab", "c", {}),
      getCacheKey("aB", "c", {}),
      getCacheKey("ab", "C", {}),
      getCacheKey("b", "ca", {}),
      getCacheKey("ab", "c", {Target::CUDA, "sm_90", "", "", ""}),
      getCacheKey("ab", "c", {Target::CUDASim, "sm_90", "", "", ""}),
      getCacheKey("ab", "c", {Target::CUDA, "sm_80", "", "", ""}),
      getCacheKey("ab", "c", {Target::CUDA, "sm_90", "split", "", ""}),
      getCacheKey("ab", "c", {Target::CUDA, "sm_90", "", "a", ""}),
      getCacheKey("ab", "c", {Target::CUDA, "sm_90", "", "", "a"})};
  EXPECT_EQ(keys.size(), 10U);
  EXPECT_TRUE(keys.contains(getCacheKey("ab", "c", {})));
  EXPECT_FALSE(keys.contains(std::nullopt));
}

TEST_F(Cache, ReturnsWhatWasStored) {
  EXPECT_FALSE(cache.load("a"));
  cache.store("a", makeProgram());
  CompiledProgram::Contents program = makeProgram().getContents();
  const Signature &f = program.signatures[0];
  EXPECT_THAT(cache.load("a"),
              Optional(Property(
                  &CompiledProgram::getContents,
                  FieldsAre(program.target, program.cpu, program.triple,
                            ElementsAre(FieldsAre("f", f.arguments, f.results),
                                        FieldsAre("g", IsEmpty(), IsEmpty())),
                            program.hostCode, program.deviceModule,
                            program.deviceCode))));
  EXPECT_FALSE(cache.load("b"));
}

TEST_F(Cache, ReplacesADamagedEntry) {
  cache.store("a", makeProgram(10));
  size_t size = fs::file_size(directory / "a");
  for (size_t place = 0; place < size; ++place) {
    std::fstream file(directory / "a");
    int byte = file.seekg(place).get();
    file.seekp(place).put(byte ^ 1).flush();
    ASSERT_FALSE(cache.load("a")) << "with a bit flipped in byte " << place;
    cache.store("a", makeProgram(10));
    ASSERT_TRUE(cache.load("a"));

    fs::resize_file(directory / "a", place);
    ASSERT_FALSE(cache.load("a")) << "cut to " << place << " bytes";
    cache.store("a", makeProgram(10));
  }
}

TEST_F(Cache, IgnoresAnEntryUnderAnotherKey) {
  cache.store("a", makeProgram());
  fs::rename(directory / "a", directory / "b");
  EXPECT_FALSE(cache.load("b"));
}

TEST_F(Cache, DropsWhatWasUsedLongestAgo) {
  auto time = fs::file_time_type::clock::now() - 10h;
  for (const char *key : {"a", "b", "c"}) {
    cache.store(key, makeProgram());
    fs::last_write_time(directory / key, time += 1h);
  }
  ASSERT_TRUE(cache.load("a"));
  cache.store("d", makeProgram());
  EXPECT_THAT(list(), UnorderedElementsAre("a", "c", "d"));
  cache.store("too large", makeProgram(5000));
  EXPECT_THAT(list(), UnorderedElementsAre("a", "c", "d"));
}

TEST_F(Cache, TrustsOnlyWhatIsPrivate) {
  cache.store("a", makeProgram());
  EXPECT_EQ(fs::status(directory).permissions(), fs::perms::owner_all);
  for (const fs::path &path : {directory, directory / "a"}) {
    fs::permissions(path, fs::perms::group_write, fs::perm_options::add);
    EXPECT_FALSE(cache.load("a")) << path;
    fs::permissions(path, fs::perms::group_write, fs::perm_options::remove);
    EXPECT_TRUE(cache.load("a")) << path;
  }
  fs::permissions(directory, fs::perms::all);
  cache.store("b", makeProgram());
  EXPECT_THAT(list(), ElementsAre("a"));
}

TEST_F(Cache, FollowsNoLinkToItsDirectory) {
  cache.store("a", makeProgram());
  fs::rename(directory, root / "elsewhere");
  fs::create_directory_symlink(root / "elsewhere", directory);
  EXPECT_FALSE(cache.load("a"));
}

TEST_F(Cache, SurvivesAReadOnlyHome) {
  fs::permissions(root, fs::perms::owner_read | fs::perms::owner_exec);
  EXPECT_TRUE(succeeds(spawn([&] {
    // Permissions do not stop root.
    if (geteuid() == 0 && seteuid(kNobody) != 0)
      return false;
    DiskCache readOnly(root.c_str(), 3500);
    readOnly.store("a", makeProgram());
    return !readOnly.load("a");
  })));
  EXPECT_TRUE(fs::is_empty(root));
}

TEST_F(Cache, LeavesNothingWhenAWriteFailsHalfway) {
  EXPECT_TRUE(succeeds(spawn([&] {
    // To the writer, this limit is like a full disk.
    std::signal(SIGXFSZ, SIG_IGN);
    rlimit limit{500, 500};
    setrlimit(RLIMIT_FSIZE, &limit);
    cache.store("a", makeProgram());
    return !cache.load("a");
  })));
  EXPECT_THAT(list(), IsEmpty());
}

TEST_F(Cache, IsNeverSeenHalfWritten) {
  DiskCache large(root.c_str(), 1 << 30);
  CompiledProgram program = makeProgram(100'000);
  std::array<pid_t, 8> ranks{};
  for (pid_t &rank : ranks)
    rank = spawn([&] {
      for (int round = 0; round < 30; ++round) {
        large.store("a", program);
        if (!large.load("a"))
          return false;
      }
      return true;
    });
  for (pid_t rank : ranks)
    EXPECT_TRUE(succeeds(rank));
  EXPECT_THAT(list(), ElementsAre("a"));
}

TEST_F(Cache, SurvivesBeingDeletedWhileInUse) {
  pid_t user = spawn([&] {
    for (int round = 0; round < 1000; ++round)
      cache.store(std::to_string(round), makeProgram());
    return true;
  });
  int status = -1;
  std::error_code ignored;
  while (waitpid(user, &status, WNOHANG) == 0)
    fs::remove_all(directory, ignored);
  EXPECT_EQ(status, 0);
  cache.store("a", makeProgram());
  EXPECT_TRUE(cache.load("a"));
}

TEST_F(CacheVariables, ChooseTheDirectory) {
  EXPECT_FALSE(openWith("HOME", (root / "missing").c_str()));
  EXPECT_FALSE(openWith("HOME", ""));
  EXPECT_THAT(openWith("HOME", root.c_str())->getDirectory().str(),
              StartsWith(root / ".cache/norm/kernels-"));
  EXPECT_THAT(openWith("XDG_CACHE_HOME", "/x")->getDirectory().str(),
              StartsWith("/x/norm/kernels-"));
  EXPECT_THAT(openWith("NORM_CACHE_DIR", "/y")->getDirectory().str(),
              StartsWith("/y/kernels-"));
}

TEST_F(CacheVariables, TurnItOff) {
  EXPECT_FALSE(openWith("NORM_CACHE_DISABLE", "1"));
  EXPECT_TRUE(openWith("NORM_CACHE_DISABLE", "0"));
}

TEST_F(CacheVariables, SetTheSize) {
  const std::pair<const char *, uint64_t> sizes[] = {
      {"", 128 << 20}, {"0", 0},        {"700", 700},
      {"3k", 3 << 10}, {"5M", 5 << 20}, {"8g", uint64_t{8} << 30}};
  for (auto [text, bytes] : sizes)
    EXPECT_EQ(openWith("NORM_CACHE_SIZE", text)->getMaxBytes(), bytes);
  for (const char *text : {"-1", "1.5g", "m", "2 GB"}) {
    setenv("NORM_CACHE_SIZE", text, /*replace=*/1);
    EXPECT_THAT(toString(DiskCache::fromEnvironment().takeError()),
                HasSubstr("such as 512m"));
  }
}
