//===- NpyTest.cpp - Tests of .npy files ----------------------------------===//

#include "Support/Npy.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/raw_ostream.h"

#include <gmock/gmock.h>

#include <vector>

using namespace mlir::norm;
using namespace std::string_literals;
using llvm::cantFail;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {
struct Loaded {
  Shape shape;
  std::vector<long double> values;
  ConversionLoss loss;
  std::string error;
};
} // namespace

static Loaded load(const std::string &contents,
                   ElementType type = ElementType::F32) {
  llvm::SmallString<128> path;
  int descriptor;
  EXPECT_FALSE(
      llvm::sys::fs::createTemporaryFile("array", "npy", descriptor, path));
  llvm::FileRemover remover(path);
  llvm::raw_fd_ostream(descriptor, /*shouldClose=*/true) << contents;

  Loaded loaded;
  auto read = [&]() -> llvm::Error {
    llvm::Expected<NpyReader> reader = NpyReader::open(path);
    if (!reader)
      return reader.takeError();
    EXPECT_TRUE(reader->isConvertibleTo(type));
    loaded.shape = reader->getHeader().shape;
    HostTensor tensor = cantFail(HostTensor::allocate(type, loaded.shape));
    if (llvm::Error error = reader->read(tensor).moveInto(loaded.loss))
      return error;
    for (int64_t i = 0; i < tensor.getNumElements(); ++i)
      loaded.values.push_back(tensor.get(i));
    return llvm::Error::success();
  };
  if (llvm::Error error = read()) {
    loaded.error = toString(std::move(error));
    EXPECT_THAT(loaded.error, HasSubstr(path.c_str()));
  }
  return loaded;
}

static std::string withHeader(const std::string &header, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header;
}

static std::string header(const std::string &type, const std::string &shape,
                          const std::string &fortran = "False") {
  return withHeader("{'descr': " + type + ", 'fortran_order': " + fortran +
                    ", 'shape': " + shape + ", }  \n");
}

template <typename T>
static std::string bytes(std::initializer_list<T> values) {
  return {reinterpret_cast<const char *>(values.begin()),
          values.size() * sizeof(T)};
}

TEST(Npy, ReadsEveryVersionAndSpelling) {
  for (char version : {1, 2, 3})
    EXPECT_THAT(
        load(
            withHeader(R"({"shape":(2L,),"fortran_order":False,"descr":"<f4"})",
                       version) +
            bytes({1.5f, -2.0f}))
            .values,
        ElementsAre(1.5, -2));
}

TEST(Npy, ReadsScalarsAndEmptyArrays) {
  EXPECT_THAT(load(header("'<f4'", "()") + bytes({7.0f})).values,
              ElementsAre(7));
  EXPECT_THAT(load(header("'<f8'", "(0, 3)", "True")).shape, ElementsAre(0, 3));
}

TEST(Npy, ReordersAndSwapsBytes) {
  EXPECT_THAT(
      load(header("'>i2'", "(2, 3)", "True") + "\0\1\0\4\0\2\0\5\0\3\1\0"s,
           ElementType::I64)
          .values,
      ElementsAre(1, 2, 3, 4, 5, 256));
}

TEST(Npy, MakesEveryTrueByteOne) {
  EXPECT_THAT(load(header("'|b1'", "(3,)") + "\0\1\2"s, ElementType::I1).values,
              ElementsAre(0, 1, 1));
}

TEST(Npy, CountsWhatAConversionLoses) {
  Loaded loaded =
      load(header("'<f8'", "(4,)") + bytes<double>({0.5, 0.1, 1e10, NAN}),
           ElementType::F16);
  EXPECT_EQ(loaded.loss.rounded, 2);
  EXPECT_EQ(loaded.loss.overflowed, 1);
}

TEST(Npy, RefusesIntegersThatDoNotFit) {
  std::string file = header("'|u1'", "(1,)") + "\xc8";
  EXPECT_THAT(load(file, ElementType::I16).values, ElementsAre(200));
  EXPECT_THAT(load(file, ElementType::I8).error,
              HasSubstr("holds 200, which does not fit in i8"));
}

TEST(Npy, SaysWhatIsWrongWithAFile) {
  std::string ones;
  for (int axis = 0; axis < 65; ++axis)
    ones += "1,";
  const std::pair<std::string, const char *> cases[] = {
      {"", "not a .npy file"},
      {"1.0, 2.0, 3.0\n", "not a .npy file"},
      {"PK\3\4 and so on", "an archive"},
      {"\x80\4 and so on", "a pickle"},
      {withHeader("{}", 4), "version 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "header of 4294967295 bytes"},
      {withHeader("{}"), "damaged header"},
      {header("'<f4'", "(-1,)"), "damaged header"},
      {header("'<f4'", "(99999999999999999999,)"), "damaged header"},
      {header("'<f4'", "(1,)", "Maybe"), "damaged header"},
      {header("'|O'", "(1,)"), "pickled Python objects"},
      {header("[('a', '<f4')]", "(1,)"), "structured array"},
      {header("'<c8'", "(1,)"), "type '<c8'"},
      {header("'<f4'", "(4294967296, 4294967296)"), "limit of 2^48 elements"},
      {header("'<f4'", "(0, 281474976710657)"), "limit of 2^48 elements"},
      {header("'<f4'", "(" + ones + ")"), "65 axes, past the limit of 64"},
      {header("'<f4'", "(1000000000000,)") + "1234",
       "takes 4000000000000 bytes but it has 4"}};
  for (const auto &[contents, message] : cases)
    EXPECT_THAT(load(contents).error, HasSubstr(message));
}

TEST(Npy, RefusesAFileCutAnywhere) {
  std::string file = header("'<f4'", "(2,)") + bytes({1.0f, 2.0f});
  for (size_t size = 6; size < file.size(); ++size)
    EXPECT_THAT(load(file.substr(0, size)).error, HasSubstr("truncated"));
}

TEST(Npy, WritesBF16AsAlignedF32) {
  HostTensor tensor = cantFail(HostTensor::allocate(ElementType::BF16, {1, 2}));
  tensor.set(0, 1.5);
  tensor.set(1, -0x1p100);
  std::string file;
  llvm::raw_string_ostream os(file);
  writeNpy(tensor, os);
  EXPECT_EQ(file.size() % 64, 2 * sizeof(float));
  EXPECT_THAT(file, HasSubstr("'<f4'"));
  EXPECT_THAT(load(file).values, ElementsAre(1.5, -0x1p100));
}
