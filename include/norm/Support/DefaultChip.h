//===- DefaultChip.h - The GPU to compile for unless told -------*- C++ -*-===//

#ifndef NORM_SUPPORT_DEFAULTCHIP_H
#define NORM_SUPPORT_DEFAULTCHIP_H

#include <string_view>

namespace mlir::norm {

inline constexpr std::string_view kDefaultChip = "sm_90";

} // namespace mlir::norm

#endif // NORM_SUPPORT_DEFAULTCHIP_H
