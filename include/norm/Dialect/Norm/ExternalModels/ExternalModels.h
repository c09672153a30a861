//===- ExternalModels.h - Upstream's interfaces on norm ops -----*- C++ -*-===//
//
// These live apart from the dialect, which then needs no linalg. Each loads the
// dialects that its models build ops of.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_DIALECT_NORM_EXTERNALMODELS_EXTERNALMODELS_H
#define NORM_DIALECT_NORM_EXTERNALMODELS_EXTERNALMODELS_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace mlir::norm {

void registerAggregatedOpInterfaceExternalModels(DialectRegistry &registry);
void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry);
void registerShardingInterfaceExternalModels(DialectRegistry &registry);
/// Includes `PartialReductionOpInterface`.
void registerTilingInterfaceExternalModels(DialectRegistry &registry);

} // namespace mlir::norm

#endif // NORM_DIALECT_NORM_EXTERNALMODELS_EXTERNALMODELS_H
