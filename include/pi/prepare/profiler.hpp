// Counts how often each neuron fires. It works on any model whose FFNs are HybridFFNs, on either device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "pi/core/progress.hpp"
#include "pi/runtime/session.hpp"

namespace pi::inline PI_ISA {

// With an activation that gives exact zeros, a neuron fires when its value is not zero. With any other, it fires when
// its value is larger, in magnitude, than the mean of its layer for that token.
class Profiler {
 public:
  void operator()(const Firing& firing) {
    Counts& counts = layers_[std::string(firing.name)];
    counts.fired.resize(firing.values.columns());
    counts.tokens += firing.values.rows();
    for (int row = 0; row < firing.values.rows(); ++row) {
      const Eigen::ArrayXf sizes = detail::as_array(firing.values.row(row)).abs();
      if (!std::isfinite(sizes.sum()))
        throw Error("{} gave values that are not finite; the weights may be damaged", firing.name);
      const float bar = firing.activation.is_sparse() ? 0 : sizes.mean();
      for (int neuron = 0; neuron < sizes.size(); ++neuron) counts.fired[neuron] += sizes[neuron] > bar ? 1 : 0;
    }
  }

  Profile profile() const {
    Profile rates;
    for (const auto& [name, counts] : layers_) {
      for (const double fired : counts.fired) rates[name].push_back(static_cast<float>(fired / counts.tokens));
    }
    return rates;
  }

 private:
  struct Counts {
    std::vector<double> fired;
    double tokens = 0;
  };

  std::map<std::string, Counts> layers_;
};

// Each text is run from an empty context; a long one in windows.
inline Profile profile(const Model& model, std::span<const std::vector<Token>> texts, const Progress& progress = {}) {
  constexpr std::size_t least_tokens = 32;
  const std::size_t window = std::min(model.context(), 512);
  std::size_t total = 0, done = 0;
  for (const auto& text : texts) total += text.size();
  if (total < least_tokens) throw Error("the calibration text has {} tokens; it needs {} or more", total, least_tokens);
  Profiler profiler;
  Session session(model);
  session.attach({.observer = std::ref(profiler), .dense = true});
  for (std::span<const Token> text : texts) {
    while (!text.empty()) {
      const auto part = text.first(std::min(window, text.size()));
      session.run(sequence_rows(part));
      text = text.subspan(part.size());
      detail::report(progress, "profiling", done += part.size(), total);
    }
  }
  return profiler.profile();
}

}  // namespace pi::inline PI_ISA
