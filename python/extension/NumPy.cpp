//===- NumPy.cpp - Repeated calls on NumPy arrays -------------------------===//
//
// Python checks and plans the first call on arrays of a given fingerprint, and
// leaves a Replay for the next ones. This file uses NumPy's own C API because
// the buffer protocol is several times slower and refuses bf16.
//
//===----------------------------------------------------------------------===//

#include "NumPy.h"

#include "Call.h"
#include "GIL.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <optional>
#include <tuple>

namespace nb = nanobind;
using namespace mlir::norm::python;

using Sizes = std::vector<npy_intp>;

/// Kernels stream their stores only to whole cache lines, and only to large
/// results. NumPy aligns to 16 bytes.
static constexpr npy_intp kCacheLineBytes = 64;
static constexpr npy_intp kLargeBytes = npy_intp{64} * 1024;

static PyArrayObject *asArray(nb::handle array) {
  return reinterpret_cast<PyArrayObject *>(array.ptr());
}

static uintptr_t getAddress(nb::handle array) {
  return reinterpret_cast<uintptr_t>(PyArray_DATA(asArray(array)));
}

static nb::object own(PyObject *object) {
  if (!object)
    throw nb::python_error();
  return nb::steal(object);
}

/// `strides` are in bytes, and dense.
static nb::object allocate(nb::handle dtype, const Sizes &shape,
                           const Sizes &strides) {
  auto *type = reinterpret_cast<PyArray_Descr *>(dtype.ptr());
  int rank = static_cast<int>(shape.size());
  auto create = [&](void *data, int flags) {
    dtype.inc_ref();
    return own(PyArray_NewFromDescr(&PyArray_Type, type, rank, shape.data(),
                                    strides.data(), data, flags, nullptr));
  };
  npy_intp bytes =
      PyDataType_ELSIZE(type) * PyArray_MultiplyList(shape.data(), rank);
  if (bytes < kLargeBytes)
    return create(nullptr, 0);

  bytes += kCacheLineBytes;
  nb::object base = own(PyArray_SimpleNew(1, &bytes, NPY_UINT8));
  uintptr_t padding = -getAddress(base) % kCacheLineBytes;
  nb::object array =
      create(PyArray_BYTES(asArray(base)) + padding, NPY_ARRAY_WRITEABLE);
  if (PyArray_SetBaseObject(asArray(array), base.release().ptr()) < 0)
    throw nb::python_error();
  return array;
}

/// All that a plan depends on, or None unless each is None or a plain array.
static nb::object takeFingerprint(const nb::tuple &arrays) {
  Sizes words;
  words.reserve(64);
  for (nb::handle each : arrays) {
    if (each.is_none()) {
      words.push_back(-1);
      continue;
    }
    if (!PyArray_CheckExact(each.ptr()))
      return nb::none();
    PyArrayObject *array = asArray(each);
    int rank = PyArray_NDIM(array);
    words.insert(words.end(), {PyArray_TYPE(array), PyArray_ISALIGNED(array),
                               PyArray_ISWRITEABLE(array),
                               PyArray_ISNOTSWAPPED(array), rank});
    words.insert(words.end(), PyArray_DIMS(array), PyArray_DIMS(array) + rank);
    words.insert(words.end(), PyArray_STRIDES(array),
                 PyArray_STRIDES(array) + rank);
  }
  return nb::bytes(words.data(), words.size() * sizeof(npy_intp));
}

namespace {
/// A call whose arrays need no checks and no copies.
struct Replay {
  /// The place of the caller's array for this result, if there is one, and the
  /// dtype, shape and strides to allocate if not.
  using Result = std::tuple<std::optional<size_t>, nb::object, Sizes, Sizes>;

  /// Returns the results, or None if the arrays overlap.
  nb::object run(const nb::tuple &arrays) const;

  Call call;
  /// Each argument's place among the arrays.
  std::vector<size_t> arguments;
  std::vector<Result> results;
};
} // namespace

nb::object Replay::run(const nb::tuple &arrays) const {
  std::vector<uintptr_t> addresses;
  addresses.reserve(arguments.size() + results.size());
  for (size_t place : arguments)
    addresses.push_back(getAddress(arrays[place]));
  nb::object returned = own(PyTuple_New(std::ssize(results)));
  Py_ssize_t count = 0;
  for (const auto &[place, dtype, shape, strides] : results) {
    nb::object result =
        place ? nb::object(arrays[*place]) : allocate(dtype, shape, strides);
    addresses.push_back(getAddress(result));
    PyTuple_SetItem(returned.ptr(), count++, result.release().ptr());
  }
  if (call.overlaps(addresses))
    return nb::none();
  {
    ReleasedGIL unlocked;
    call.run(addresses, /*world=*/nullptr);
  }
  return returned;
}

void mlir::norm::python::bindNumPy(nb::module_ &module) {
  if (PyArray_ImportNumPyAPI() < 0)
    throw nb::python_error();
  module.def("empty", allocate);
  module.def("address_of", getAddress);
  module.def("fingerprint", takeFingerprint);
  nb::class_<Replay>(module, "Replay")
      .def("__init__",
           [](Replay *self, Call call, std::vector<size_t> arguments,
              std::vector<Replay::Result> results) {
             new (self) Replay{std::move(call), std::move(arguments),
                               std::move(results)};
           })
      .def("run", &Replay::run);
}
