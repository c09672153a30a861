//===- ChipFuzzer.cpp - Fuzzes the descriptions of chips ------------------===//

#include "Fuzzer.h"

#include "Support/Chips.h"

using namespace mlir::norm;

void fuzz(std::string_view input) {
  std::optional<Chip> chip = findChip(input);
  expect(chip.has_value() == describeUnknownChip(input).empty(),
         "exactly the refused descriptions have a message");
  if (!chip)
    return;
  expect(chip->multiprocessors > 0 && chip->l2Kilobytes > 0 &&
             chip->clusterBlocks > 0 &&
             chip->clusterBlocks <= kMaxClusterBlocks &&
             chip->getResidentBlocks(kWarpSize, /*registers=*/32,
                                     chip->getSharedBytes()) == 1,
         "a chip can run a block");
  std::string description = describeChip(*chip);
  std::optional<Chip> again = findChip(description);
  expect(again && describeChip(*again) == description,
         "a chip's description gives that chip");
}
