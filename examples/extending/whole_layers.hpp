// A placement policy of your own is a function of plain data:
//
//   pi::load<pi::Llama<pi::AnyQuant, pi::Cuda>>(path, extending::WholeLayers{12});
#pragma once

#include <pi/placement/placement.hpp>

namespace extending {

// Gives the GPU all of the first `count` layers, as far as they fit, and leaves the rest to the CPU.
struct WholeLayers {
  int count = 0;

  pi::Placement operator()(const pi::Profile& /*profile*/, const pi::Costs& costs, pi::Bytes budget) const {
    pi::Placement placed;
    for (int layer = 0; layer < count; ++layer) {
      pi::Placement more = placed;
      for (const pi::WeightGroup& group : costs.groups) {
        if (group.name.starts_with(fmt::format("blk.{}.", layer))) more[group.name].resident = group.units;
      }
      if (pi::resident_bytes(more, costs) > budget) break;
      placed = more;
    }
    return placed;
  }
};

static_assert(pi::PlacementPolicy<WholeLayers>);

}  // namespace extending
