// Gives GPU memory to whatever is read most often: first the weights that every token reads, predictors last among
// them, then neurons by their firing rate, across all layers. Layers with no profile get equal shares.
#pragma once

#include <algorithm>
#include <vector>

#include "pi/placement/placement.hpp"

namespace pi::inline PI_ISA {

struct HottestFirst {
  double max_hot_share = 1;  // of the neurons' bytes, even if more would fit

  Placement operator()(const Profile& profile, const Costs& costs, Bytes budget) const {
    if (!(max_hot_share >= 0 && max_hot_share <= 1)) throw Error("a share is from 0 to 1, not {}", max_hot_share);
    Placement placement;
    std::vector<Chunk> rows, neurons;
    for (const WeightGroup& group : costs.groups) {
      Share& share = placement[group.name];
      if (group.kind == WeightGroup::Kind::rows) {
        for (int first = 0; first < group.units; first += group.granularity) rows.push_back({&group, &share, first, 1});
      } else {
        rank(group, profile, share, neurons);
      }
    }
    std::ranges::stable_sort(neurons, std::ranges::greater{}, &Chunk::heat);
    take(rows, budget, budget);
    const bool all_hot = max_hot_share == 1 && costs.bytes(WeightGroup::Kind::neurons) <= budget;
    for (const WeightGroup& group : costs.groups) {
      const Bytes predictor = group.predictor.bytes(group.units);
      if (all_hot || predictor == 0 || predictor > budget) continue;
      placement[group.name].predictor_resident = true;
      budget -= predictor;
    }
    const auto limit = max_hot_share * static_cast<double>(costs.bytes(WeightGroup::Kind::neurons));
    take(neurons, budget, static_cast<Bytes>(limit));
    return placement;
  }

 private:
  // The units that go to the GPU together.
  struct Chunk {
    const WeightGroup* group;
    Share* share;
    int first;
    double heat;
  };

  static int size_of(const WeightGroup& group, int first) { return std::min(group.granularity, group.units - first); }

  static void rank(const WeightGroup& group, const Profile& profile, Share& share, std::vector<Chunk>& chunks) {
    std::vector<float> rates(group.units);
    if (const auto found = profile.find(group.name); found != profile.end()) {
      rates = found->second;
    } else {
      for (int unit = 0; unit < group.units; ++unit) rates[unit] = 1 - static_cast<float>(unit) / group.units;
    }
    if (group.reorderable && !std::ranges::is_sorted(rates, std::ranges::greater{})) {
      share.order = detail::hottest_order(rates);
      std::ranges::sort(rates, std::ranges::greater{});
    }
    double heat = 1;  // never rising, since a chunk can be taken only after those before it
    for (int first = 0; first < group.units; first += group.granularity) {
      const int size = size_of(group, first);
      heat = std::min(heat, std::reduce(rates.begin() + first, rates.begin() + first + size, 0.0) / size);
      chunks.push_back({&group, &share, first, heat});
    }
  }

  // Takes units of up to `limit` bytes. A neuron that becomes hot gives back its row of the predictor.
  static void take(const std::vector<Chunk>& chunks, Bytes& budget, Bytes limit) {
    for (const auto& [group, share, first, heat] : chunks) {
      const int size = size_of(*group, first);
      const Bytes bytes = size * group->unit_bytes;
      const Bytes cost = bytes - (share->predictor_resident ? size * group->predictor.per_neuron : 0);
      if (share->resident != first || cost > budget || bytes > limit) continue;
      share->resident += size;
      budget -= cost;
      limit -= bytes;
    }
  }
};

static_assert(PlacementPolicy<HottestFirst>);

}  // namespace pi::inline PI_ISA
