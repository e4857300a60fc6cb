// The PowerInfer paper's integer program, solved exactly. Once the weights that every token reads are placed, it
// maximises the firings that the GPU serves, where a layer gets no GPU neurons or enough to pay for its hand-off.
#pragma once

#include <utility>
#include <vector>

#include "pi/placement/knapsack.hpp"
#include "pi/placement/ranking.hpp"
#include "pi/placement/timing.hpp"

namespace pi::inline PI_ISA {

struct MostFirings {
  Placement operator()(const Profile& profile, const Costs& costs, Bytes budget) const {
    detail::check_machine(costs.machine);
    Placement placement = detail::place_always_read(profile, costs, budget, /*all_may_be_hot=*/true);
    std::vector<detail::Knapsack::Menu> menus;
    menus.reserve(costs.groups.size());
    for (const WeightGroup& group : costs.groups) {
      menus.push_back(menu_of(group, profile, placement[group.name], costs.machine));
    }
    const std::vector<int> counts = detail::Knapsack::solve(std::move(menus), budget);
    const bool fits = costs.bytes() <= budget;  // then neurons that were never seen to fire are hot too
    for (std::size_t at = 0; at < counts.size(); ++at) {
      placement[costs.groups[at].name].resident = fits ? costs.groups[at].units : counts[at];
    }
    return placement;
  }

 private:
  static detail::Knapsack::Menu menu_of(const WeightGroup& group, const Profile& profile, const Share& share,
                                        const Machine& machine) {
    if (group.kind == WeightGroup::Kind::rows) return {{group.bytes(share.resident, false), 0, share.resident}};
    const double saved_per_neuron =
        static_cast<double>(group.unit_bytes) * (1 / machine.host_bandwidth - 1 / machine.gpu_bandwidth);
    detail::Knapsack::Menu menu;
    for (const detail::Cut& cut : detail::cuts_of(group, detail::ranked_rates(group, profile, share))) {
      const bool divided = cut.resident > 0 && cut.resident < group.units;
      if (divided && cut.resident * saved_per_neuron < machine.handoff_seconds) continue;
      menu.push_back({group.bytes(cut.resident, share.predictor_resident), cut.firings, cut.resident});
    }
    return menu;
  }
};

static_assert(PlacementPolicy<MostFirings>);

}  // namespace pi::inline PI_ISA
