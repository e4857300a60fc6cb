// Puts a model's placement into words.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "pi/runtime/model.hpp"

namespace pi::detail::inline PI_ISA {

struct Division {
  Bytes resident = 0;
  Bytes all = 0;
  double resident_firings = 0;
  double firings = 0;

  std::string percent() const { return fmt::format("{}%", all > 0 ? (200 * resident / all + 1) / 2 : 100); }
};

inline Division divide(const LoadedModel& model, WeightGroup::Kind kind) {
  Division division;
  for (const WeightGroup& group : model.inventory().costs.groups) {
    if (group.kind != kind) continue;
    const int resident = resident_units(model.placement, group);
    division.resident += resident * group.unit_bytes;
    division.all += group.units * group.unit_bytes;
    const auto rates = model.inventory().profile.find(group.name);
    for (int unit = 0; rates != model.inventory().profile.end() && unit < group.units; ++unit) {
      const bool reordered = resident > 0 && !model.placement.at(group.name).order.empty();
      const float rate = rates->second[reordered ? model.placement.at(group.name).order[unit] : unit];
      division.firings += rate;
      division.resident_firings += unit < resident ? rate : 0;
    }
  }
  return division;
}

// The formats in use, the one with most weights first.
inline std::string format_names(const Inventory& inventory) {
  std::map<std::string_view, Bytes> counts;
  for (const auto& matrix : inventory.matrices)
    counts[matrix.format.name] += Bytes{matrix.view.rows} * matrix.view.columns;
  std::multimap<Bytes, std::string_view, std::greater<>> ranked;
  for (const auto& [name, count] : counts) ranked.emplace(count, name);
  std::string names;
  for (const auto& [count, name] : ranked) names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  return names;
}

struct GpuFigures {
  std::string name;
  Bytes budget = 0;
  Bytes driver = 0;
};

inline void summarise(LoadedModel& model, const GpuFigures& gpu) {
  const Inventory& inventory = model.inventory();
  const Division rows = divide(model, WeightGroup::Kind::rows), neurons = divide(model, WeightGroup::Kind::neurons);
  const Bytes all = rows.all + neurons.all, on_gpu = model.on_gpu ? rows.resident + neurons.resident : 0;
  model.summary.push_back(fmt::format("model: {}, {} ({}), context {}",
                                      inventory.checkpoint.metadata.get<std::string>("general.architecture"),
                                      format_bytes(all), format_names(inventory), model.plan.context));
  if (model.on_gpu) {
    const std::string firings =
        neurons.firings > 0 ? fmt::format(" ({:.0f}% of firings)", 100 * neurons.resident_firings / neurons.firings)
                            : "";
    model.summary.push_back(fmt::format("GPU:   {}: {} of neurons{}, {} of other weights", gpu.name, neurons.percent(),
                                        firings, rows.percent()));
    model.summary.push_back(fmt::format("       weights {}, cache {}, scratch {}, driver {}; budget {}",
                                        format_bytes(on_gpu), format_bytes(model.plan.cache),
                                        format_bytes(model.plan.scratch), format_bytes(gpu.driver),
                                        format_bytes(gpu.budget)));
  }
  model.summary.push_back(fmt::format("CPU:   {}: {} of weights", model.host().name(), format_bytes(all - on_gpu)));

  if (model.on_gpu && inventory.profile.empty() && neurons.resident > 0 && neurons.resident < neurons.all) {
    model.notices.emplace_back("the model has no profile, so its hot neurons are unknown; pi-prepare makes one");
  }
}

inline std::optional<std::string> host_memory_notice(Bytes needed, Bytes available) {
  if (available == 0 || needed <= available) return std::nullopt;
  return fmt::format("the host's part of the model is {}, and only {} of memory is free; it will be slow",
                     format_bytes(needed), format_bytes(available));
}

}  // namespace pi::detail::inline PI_ISA
