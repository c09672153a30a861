//===- MomentsTest.cpp - Tests of the merge arithmetic --------------------===//

#include "Runtime/Collectives/Moments.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

using namespace mlir::norm::runtime;

template <typename Float>
using Ranks = std::vector<Moments<Float>>;

/// Does with the ranks' messages what a communicator would.
template <typename Float>
static Moments<Float> mergeAll(const Ranks<Float> &ranks) {
  std::vector<double> received;
  std::vector<double> message;
  for (const Moments<Float> &rank : ranks) {
    pack(rank, message);
    if (std::is_same_v<Float, double> || received.empty())
      received.insert(received.end(), message.begin(), message.end());
    else
      std::ranges::transform(received, message, received.begin(), std::plus());
  }
  Moments<Float> merged;
  merge(received, ranks.size(), merged);
  return merged;
}

/// Checks the first statistic against half of the accuracy contract's
/// allowance, which leaves the other half to each rank's own reduction.
template <typename Float>
static void expectAccurate(const Ranks<Float> &ranks) {
  using Exact = long double;
  int64_t count = 0;
  for (const Moments<Float> &rank : ranks)
    count += rank.count;
  // The second round corrects the first one's rounding.
  Exact mean = 0;
  for (int round = 0; round < 2; ++round) {
    Exact offset = 0;
    for (const Moments<Float> &rank : ranks)
      offset += rank.count * (rank.mean[0] - mean);
    mean += offset / count;
  }
  Exact m2 = 0;
  for (const Moments<Float> &rank : ranks)
    m2 += rank.m2[0] + rank.count * std::pow(rank.mean[0] - mean, 2);

  Exact deviation = std::sqrt(m2 / count);
  Exact allowance = std::numeric_limits<Float>::epsilon() *
                    (64 * deviation + 4 * std::abs(mean)) / 2;
  Moments<Float> merged = mergeAll(ranks);
  EXPECT_EQ(merged.count, count);
  EXPECT_LE(std::abs(merged.mean[0] - mean), allowance);
  EXPECT_LE(std::abs(merged.m2[0] - m2) / count, allowance * deviation);
}

static constexpr int kRankCounts[] = {2, 3, 7, 64, 1000, 1024};

namespace {
template <typename Float>
class Merge : public testing::Test {
protected:
  /// The moments of normally distributed shards, some of them empty.
  Ranks<Float> draw(int size, double mean, double deviation, int64_t maxCount) {
    std::normal_distribution<double> normal;
    Ranks<Float> ranks;
    for (int rank = 0; rank < size; ++rank) {
      int64_t count = 1 + random() % maxCount;
      double offset = deviation * normal(random) / std::sqrt(count);
      double m2 = (count - 1) * deviation * deviation;
      if (rank % 5 == 2)
        ranks.push_back({0, {0}, {0}});
      else
        ranks.push_back({count, {Float(mean + offset)}, {Float(m2)}});
    }
    return ranks;
  }

  // NOLINTNEXTLINE(bugprone-random-generator-seed): failures must repeat.
  std::mt19937_64 random{2};
};
} // namespace

using FloatTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(Merge, FloatTypes);

TYPED_TEST(Merge, WeighsUnevenRanks) {
  // The values {1} and {2, 2, 8}.
  auto merged = mergeAll<TypeParam>({{1, {1}, {0}}, {3, {4}, {24}}});
  EXPECT_EQ(merged.count, 4);
  EXPECT_EQ(merged.mean[0], 3.25);
  EXPECT_EQ(merged.m2[0], 30.75);
}

TYPED_TEST(Merge, MeetsTheContract) {
  for (int size : kRankCounts)
    for (auto [mean, deviation] :
         {std::pair(0.0, 1.0), {100, 0.01}, {1e4, 1}, {-1e6, 1}, {1e-6, 1e3}})
      for (int64_t maxCount : {int64_t{2}, int64_t{1000}, int64_t{1} << 33}) {
        SCOPED_TRACE(testing::Message()
                     << size << " ranks of up to " << maxCount
                     << " values about " << mean);
        expectAccurate(this->draw(size, mean, deviation, maxCount));
      }
}

TYPED_TEST(Merge, MeetsTheContractWithALoneOutlier) {
  for (int size : kRankCounts)
    for (int place : {0, size - 1}) {
      SCOPED_TRACE(testing::Message() << "rank " << place << " of " << size);
      auto ranks = this->draw(size, 0.3, 1, 1 << 30);
      ranks[place] = {1, {1e6}, {0}};
      expectAccurate(ranks);
    }
}

TEST(MergeTree, KeepsTheVarianceOfValuesOneUnitApart) {
  // Each merge of the lone value's side is a tie, which rounds back to that
  // value.
  for (int size : {16, 1024, 65536})
    for (double even : {1.0, 1e10, 0x1p-300}) {
      SCOPED_TRACE(testing::Message() << size << " ranks about " << even);
      double odd = std::nextafter(even, INFINITY);
      Ranks<double> ranks(size, {1, {odd}, {0}});
      ranks[0].mean[0] = even;
      Moments<double> merged = mergeAll(ranks);
      double m2 = (odd - even) * (odd - even) * (size - 1) / size;
      EXPECT_EQ(merged.mean[0], odd);
      EXPECT_NEAR(merged.m2[0], m2, m2 * 1e-14);
    }
}

TYPED_TEST(Merge, KeepsEqualValuesExact) {
  std::uniform_real_distribution<double> exponent(-30, 38);
  for (int size : kRankCounts)
    for (int trial = 0; trial < 200; ++trial) {
      TypeParam value = std::pow(10, exponent(this->random));
      Ranks<TypeParam> ranks;
      for (int rank = 0; rank < size; ++rank) {
        int64_t count = 1 + this->random() % (int64_t{1} << (trial % 40));
        ranks.push_back({count, {value, -value}, {0, 0}});
      }
      auto merged = mergeAll(ranks);
      ASSERT_EQ(merged.mean, ranks[0].mean) << size << " ranks";
      ASSERT_EQ(merged.m2, ranks[0].m2) << size << " ranks of " << value;
    }
}

TYPED_TEST(Merge, KeepsTheLargestValuesExact) {
  TypeParam most = std::numeric_limits<TypeParam>::max();
  auto merged =
      mergeAll<TypeParam>({{0, {0}, {0}}, {3, {most}, {0}}, {5, {most}, {0}}});
  EXPECT_EQ(merged.mean[0], most);
  EXPECT_EQ(merged.m2[0], 0);
}

TYPED_TEST(Merge, IgnoresWhatEmptyRanksHold) {
  Moments<TypeParam> empty{0, {NAN}, {INFINITY}};
  auto merged = mergeAll<TypeParam>({empty, {3, {2.5}, {7}}, empty});
  EXPECT_EQ(merged.count, 3);
  EXPECT_EQ(merged.mean[0], 2.5);
  EXPECT_EQ(merged.m2[0], 7);

  merged = mergeAll<TypeParam>({empty, empty});
  EXPECT_EQ(merged.count, 0);
  EXPECT_EQ(merged.mean[0], 0);
  EXPECT_EQ(merged.m2[0], 0);
}

TYPED_TEST(Merge, CountsWithoutStatistics) {
  auto merged = mergeAll<TypeParam>({{2, {}, {}}, {3, {}, {}}});
  EXPECT_EQ(merged.count, 5);
  EXPECT_TRUE(merged.mean.empty());
}

TYPED_TEST(Merge, ConfinesNaNAndInfinity) {
  auto merged = mergeAll<TypeParam>(
      {{1, {NAN, 1, INFINITY}, {NAN, 0, NAN}}, {1, {0, 3, 0}, {0, 0, 0}}});
  EXPECT_EQ(merged.count, 2);
  EXPECT_EQ(merged.mean[1], 2);
  EXPECT_EQ(merged.m2[1], 2);
  for (int spoiled : {0, 2}) {
    EXPECT_FALSE(std::isfinite(merged.mean[spoiled]));
    EXPECT_TRUE(std::isnan(merged.m2[spoiled]));
  }
}
