//===- StoredIR.cpp - Reading what earlier versions wrote -----------------===//

#include "StoredIR.h"

#include "mlir/Bytecode/Encoding.h"

using namespace mlir;
using namespace mlir::norm;

//===----------------------------------------------------------------------===//
// The version
//===----------------------------------------------------------------------===//

namespace {
struct NormVersion : DialectVersion {
  /// docs/stored-ir.md says when this changes, and what else must then.
  static constexpr uint64_t kCurrent = 2;

  explicit NormVersion(uint64_t number) : number(number) {}
  uint64_t number;
};
} // namespace

void NormBytecode::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(NormVersion::kCurrent);
}

std::unique_ptr<DialectVersion>
NormBytecode::readVersion(DialectBytecodeReader &reader) const {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return nullptr;
  if (number <= NormVersion::kCurrent)
    return std::make_unique<NormVersion>(number);
  reader.emitError("cannot read version ")
      << number << " of the norm dialect: this release reads up to version "
      << NormVersion::kCurrent << "; use a newer release of norm";
  return nullptr;
}

static uint64_t getVersion(DialectBytecodeReader &reader) {
  const DialectVersion *version =
      reader.getDialectVersion<NormDialect>().value_or(nullptr);
  return version ? static_cast<const NormVersion *>(version)->number : 1;
}

//===----------------------------------------------------------------------===//
// Version 2: `over` and `axes`
//===----------------------------------------------------------------------===//

Attribute norm::detail::padSegments(Attribute value, size_t count) {
  auto stored = dyn_cast_if_present<DenseI32ArrayAttr>(value);
  if (!stored || stored.asArrayRef().size() >= count)
    return value;
  SmallVector<int32_t> sizes(stored.asArrayRef());
  sizes.resize(count);
  return DenseI32ArrayAttr::get(value.getContext(), sizes);
}

/// Version 1's properties as ODS lays them out, and then `axes`.
template <typename OpT>
static LogicalResult readWithAxes(DialectBytecodeReader &reader,
                                  OperationState &state) {
  auto &stored = state.getOrAddProperties<typename OpT::Properties>();
  if (failed(reader.readOptionalAttribute(stored.epsilon)) ||
      failed(reader.readOptionalAttribute(stored.epsilon_mode)) ||
      failed(reader.readOptionalAttribute(stored.first_axis)))
    return failure();
  if (reader.getBytecodeVersion() >=
      bytecode::kNativePropertiesODSSegmentSize) {
    if (failed(reader.readSparseArray(
            MutableArrayRef(stored.operandSegmentSizes))))
      return failure();
  } else if (Attribute sizes;
             failed(reader.readAttribute(sizes)) ||
             failed(convertFromAttribute(stored.operandSegmentSizes, sizes,
                                         [&] { return reader.emitError(); }))) {
    return failure();
  }
  return getVersion(reader) < 2 ? success()
                                : reader.readOptionalAttribute(stored.axes);
}

template <typename OpT>
static void writeWithAxes(DialectBytecodeWriter &writer, OpT op) {
  const auto &stored = op.getProperties();
  writer.writeOptionalAttribute(stored.epsilon);
  writer.writeOptionalAttribute(stored.epsilon_mode);
  writer.writeOptionalAttribute(stored.first_axis);
  ArrayRef<int32_t> sizes = stored.operandSegmentSizes;
  if (writer.getBytecodeVersion() >= bytecode::kNativePropertiesODSSegmentSize)
    writer.writeSparseArray(sizes);
  else
    writer.writeAttribute(DenseI32ArrayAttr::get(op.getContext(), sizes));
  writer.writeOptionalAttribute(stored.axes);
}

LogicalResult LayerNormOp::readProperties(DialectBytecodeReader &reader,
                                          OperationState &state) {
  return readWithAxes<LayerNormOp>(reader, state);
}

void LayerNormOp::writeProperties(DialectBytecodeWriter &writer) {
  writeWithAxes(writer, *this);
}

LogicalResult LayerNormGradOp::readProperties(DialectBytecodeReader &reader,
                                              OperationState &state) {
  return readWithAxes<LayerNormGradOp>(reader, state);
}

void LayerNormGradOp::writeProperties(DialectBytecodeWriter &writer) {
  writeWithAxes(writer, *this);
}

LogicalResult RMSNormOp::readProperties(DialectBytecodeReader &reader,
                                        OperationState &state) {
  return readWithAxes<RMSNormOp>(reader, state);
}

void RMSNormOp::writeProperties(DialectBytecodeWriter &writer) {
  writeWithAxes(writer, *this);
}

LogicalResult RMSNormGradOp::readProperties(DialectBytecodeReader &reader,
                                            OperationState &state) {
  return readWithAxes<RMSNormGradOp>(reader, state);
}

void RMSNormGradOp::writeProperties(DialectBytecodeWriter &writer) {
  writeWithAxes(writer, *this);
}
