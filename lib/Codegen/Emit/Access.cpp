//===- Access.cpp - Vector loads and stores -------------------------------===//

#include "Codegen/Emit/Access.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

Value allocate(KernelBuilder &b, Type element, const Index &size) {
  return memref::AllocOp::create(b, ArrayRef(getAsOpFoldResult(size.get(b))),
                                 element);
}

Value broadcast(KernelBuilder &b, Value value, Type type) {
  if (value.getType() == type)
    return value;
  return b.createOrFold<vector::BroadcastOp>(type, value);
}

Value buildZero(KernelBuilder &b, Type type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type));
}

Value buildSplat(KernelBuilder &b, Type type, TypedAttr element) {
  if (!element)
    return buildZero(b, type);
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(cast<VectorType>(type), Attribute(element)));
}

Value stackRows(KernelBuilder &b, ArrayRef<Value> rows) {
  auto type = cast<VectorType>(rows.front().getType());
  auto matrixType = VectorType::get({std::ssize(rows), type.getNumElements()},
                                    type.getElementType());
  if (llvm::all_equal(rows))
    return broadcast(b, rows.front(), matrixType);
  Value matrix = ub::PoisonOp::create(b, matrixType);
  for (auto [index, row] : llvm::enumerate(rows))
    matrix =
        vector::InsertOp::create(b, row, matrix, static_cast<int64_t>(index));
  return matrix;
}

Value extract(KernelBuilder &b, Value vector, int64_t index) {
  return b.createOrFold<vector::ExtractOp>(vector, index);
}

Value slice(KernelBuilder &b, Value vector, int64_t first, int64_t count) {
  return b.createOrFold<vector::ExtractStridedSliceOp>(
      vector, ArrayRef(first), ArrayRef(count), ArrayRef<int64_t>{1});
}

/// On a GPU, a dynamic `vector.extract` would go through local memory.
Value selectLane(KernelBuilder &b, Value vector, const Index &lane) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type || type.getNumElements() == 1)
    return vector;
  Value selected = extract(b, vector, 0);
  for (int64_t i : llvm::seq<int64_t>(1, type.getNumElements()))
    selected = b.createOrFold<arith::SelectOp>(equal(lane, i).get(b),
                                               extract(b, vector, i), selected);
  return broadcast(b, selected, VectorType::get(1, type.getElementType()));
}

static Value transposeLanes(KernelBuilder &b, Value vector, bool split) {
  int64_t lanes = cast<VectorType>(vector.getType()).getNumElements();
  if (lanes == 1)
    return vector;
  int64_t rows = split ? lanes / 2 : 2;
  return vector::ShuffleOp::create(
      b, vector, vector, llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
        return i % rows * (lanes / rows) + i / rows;
      }));
}

Value splitPairs(KernelBuilder &b, Value vector) {
  return transposeLanes(b, vector, /*split=*/true);
}

Value joinPairs(KernelBuilder &b, Value vector) {
  return transposeLanes(b, vector, /*split=*/false);
}

static bool isWhole(const Lanes &lanes) {
  return lanes.valid.is(true) &&
         (!lanes.count || (lanes.width <= *lanes.count).is(true));
}

Value buildMask(KernelBuilder &b, const Lanes &lanes) {
  auto type = VectorType::get(lanes.width, b.getI1Type());
  // NVPTX keeps a masked access whole only if the mask is one broadcast bit.
  if (!lanes.count)
    return broadcast(b, lanes.valid.get(b), type);
  return vector::CreateMaskOp::create(
      b, type, select(lanes.valid, min(*lanes.count, lanes.width), 0).get(b));
}

Value keepLanes(KernelBuilder &b, Value vector, const Lanes &lanes,
                TypedAttr padding) {
  if (!lanes.repeated.is(0)) {
    Value mask = buildMask(b, {lanes.width, true, lanes.repeated});
    vector = arith::SelectOp::create(
        b, mask, buildSplat(b, vector.getType(), padding), vector);
  }
  if (isWhole(lanes))
    return vector;
  Value mask = buildMask(b, lanes);
  return arith::SelectOp::create(b, mask, vector,
                                 buildSplat(b, vector.getType(), padding));
}

static llvm::Align getAlignment(Type element, const Access &access) {
  uint64_t bytes =
      llvm::bit_ceil(llvm::divideCeil(element.getIntOrFloatBitWidth(), 8U));
  return llvm::Align(
      access.aligned
          ? std::min<uint64_t>(bytes * access.lanes.width, kAlignment)
          : bytes);
}

Value load(KernelBuilder &b, Value memref, const Access &access,
           TypedAttr padding) {
  Type element = cast<MemRefType>(memref.getType()).getElementType();
  auto type = VectorType::get(access.lanes.width, element);
  Value offset = access.offset.get(b);
  if (isWhole(access.lanes))
    return vector::LoadOp::create(b, type, memref, offset,
                                  /*nontemporal=*/false,
                                  getAlignment(element, access));
  Value mask = buildMask(b, access.lanes);
  return vector::MaskedLoadOp::create(b, type, memref, offset, mask,
                                      buildSplat(b, type, padding),
                                      getAlignment(element, access));
}

/// There is no masked streaming store, and a plain store to a line that is
/// being streamed costs a trip to memory. So this streams each piece that
/// counts.
static void streamPieces(KernelBuilder &b, Value vector, Value memref,
                         const Access &access) {
  auto type = cast<VectorType>(vector.getType());
  int64_t bits = type.getElementTypeBitWidth(), width = kAlignment * 8 / bits;
  // LLVM would take bf16 into a branch as f32, and call a function to round it.
  Value integers = b.createOrFold<arith::BitcastOp>(
      type.clone(b.getIntegerType(bits)), vector);
  for (int64_t first = 0; first < access.lanes.width; first += width)
    buildIf(b, access.lanes.valid & (first < *access.lanes.count), [&] {
      Value piece = b.createOrFold<arith::BitcastOp>(
          VectorType::get(width, type.getElementType()),
          slice(b, integers, first, width));
      store(b, piece, memref,
            {access.offset + first, {width}, access.aligned, access.streaming});
    });
}

void store(KernelBuilder &b, Value vector, Value memref, const Access &access) {
  Type element = cast<MemRefType>(memref.getType()).getElementType();
  vector = broadcast(b, vector, VectorType::get(access.lanes.width, element));
  if (access.streaming && access.lanes.count && !isWhole(access.lanes))
    return streamPieces(b, vector, memref, access);
  Value offset = access.offset.get(b);
  // A vector of one bit would leave the rest of its byte undefined.
  if (element.isInteger(1) && access.lanes.width == 1)
    buildIf(b, access.lanes.valid & (0 < access.lanes.count.value_or(1)), [&] {
      memref::StoreOp::create(b, extract(b, vector, 0), memref, offset);
    });
  else if (isWhole(access.lanes))
    vector::StoreOp::create(b, vector, memref, offset, access.streaming,
                            getAlignment(element, access));
  else
    vector::MaskedStoreOp::create(b, memref, offset, buildMask(b, access.lanes),
                                  vector, getAlignment(element, access));
}

} // namespace mlir::norm::codegen
