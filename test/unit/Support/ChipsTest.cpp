//===- ChipsTest.cpp - Tests of chips' descriptions -----------------------===//

#include "Support/Chips.h"

#include <gmock/gmock.h>

using namespace mlir::norm;
using testing::HasSubstr;

static Chip get(std::string_view description) {
  EXPECT_EQ(describeUnknownChip(description), "");
  return findChip(description).value_or(kChips[0]);
}

TEST(Chips, ADescriptionListsWhatDiffers) {
  Chip chip = get("sm_90:cluster_blocks=8:l2_kilobytes=5:multiprocessors=7");
  EXPECT_EQ(chip.multiprocessors, 7);
  EXPECT_EQ(chip.sharedKilobytes, 227);
  EXPECT_EQ(describeChip(chip), "sm_90:multiprocessors=7:l2_kilobytes=5");
  for (const Chip &typical : kChips)
    EXPECT_EQ(describeChip(get(typical.name)), typical.name);
}

TEST(Chips, BadDescriptionsSayWhatIsAllowed) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"sm_50:multiprocessors=2", "unknown chip 'sm_50'; use one of sm_75, "},
      {"sm_90:cores=2", "no figure 'cores'; use one of multiprocessors, "},
      {"sm_90:", "no figure ''"},
      {"sm_90:multiprocessors", "from 1 to 1024"},
      {"sm_90:multiprocessors=", "from 1 to 1024"},
      {"sm_90:multiprocessors=0", "from 1 to 1024"},
      {"sm_90:multiprocessors=2x", "from 1 to 1024"},
      {"sm_90:multiprocessors=99999999999999999999", "from 1 to 1024"},
      {"sm_80:cluster_blocks=2",
       "cannot give sm_80 'cluster_blocks=2'; use a whole number from 1 to 1"}};
  for (auto [description, message] : cases) {
    EXPECT_FALSE(findChip(description));
    EXPECT_THAT(describeUnknownChip(description), HasSubstr(message));
  }
}

TEST(Chips, TheScarcestResourceLimitsResidentBlocks) {
  Chip chip = get("sm_90");
  EXPECT_EQ(chip.getResidentBlocks(512, 32, 0), 4);
  EXPECT_EQ(chip.getResidentBlocks(512, 64, 0), 2);
  EXPECT_EQ(chip.getResidentBlocks(128, 32, 113 << 10), 2);
  EXPECT_EQ(chip.getResidentBlocks(128, 32, 114 << 10), 1);
}
