// Finds an FFN's weights in whichever layout the file has, and divides its neurons as the placement says.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pi/nn/loader.hpp"

namespace pi::detail::inline PI_ISA {

// Ordinary GGUF has no key for the activation, and PowerInfer's files imply ReLU. The names are those of transformers.
template <Device D>
Activation read_activation(const Loader<D>& in) {
  using enum Activation::Kind;
  static const std::map<std::string, Activation::Kind> kinds{{"silu", silu},
                                                             {"swish", silu},
                                                             {"gelu", gelu},
                                                             {"gelu_new", gelu_tanh},
                                                             {"gelu_pytorch_tanh", gelu_tanh},
                                                             {"relu", relu},
                                                             {"fatrelu", relu},
                                                             {"relu2", squared_relu}};
  const Metadata& keys = in.metadata();
  const auto name = keys.get("pi.activation", std::string(in.container() == Container::powerinfer ? "relu" : "silu"));
  if (!kinds.contains(name)) in.refuse("the activation {:?} is not supported", name);
  const float threshold = name == "fatrelu" ? keys.get<float>("pi.activation_threshold") : 0;
  if (!(threshold >= 0)) in.refuse("an activation's threshold cannot be {}", threshold);
  return {kinds.at(name), threshold, keys.get("pi.activation_on_both", false)};
}

template <Device D>
struct FfnParts {
  std::string name;
  Neurons<D> hot;
  Neurons<Cpu> cold;
  std::vector<std::int32_t> order;             // the file's index of each neuron, hot ones first
  const std::int32_t* device_order = nullptr;  // null if that is the file's own order
};

template <Quants Q, Device D>
class FfnWeights {
 public:
  FfnWeights(const Loader<D>& in, bool gated) : name_(in.name("ffn")), activation_(read_activation(in)) {
    const int width = in.size("embedding_length"), count = in.size("feed_forward_length");
    const bool interleaved = in.has("ffn_neurons.weight");
    by_neuron_ = interleaved || in.has("ffn_down_t.weight");
    const auto add_rows = [&](const char* name) {
      const MatrixOptions alone{count, width, Role::neuron_rows};
      const MatrixOptions together{count, width, Role::neuron_rows, gated ? 3 : 2, static_cast<int>(matrices_.size())};
      matrices_.push_back(
          in.template matrix<Q>(interleaved ? "ffn_neurons.weight" : name, interleaved ? together : alone));
    };
    if (gated) add_rows("ffn_gate.weight");
    add_rows("ffn_up.weight");
    if (by_neuron_) {
      add_rows("ffn_down_t.weight");
    } else {
      matrices_.push_back(in.template matrix<Q>("ffn_down.weight", {width, count, Role::neuron_columns}));
    }
    if (in.has("predictor.floors")) floors_ = in.vector("predictor.floors", count);

    in.offer(group(in), in.has("ffn_rates") ? in.vector("ffn_rates", count) : std::vector<float>());
    in.internals().ffns[name_].activation = activation_;
    in.reserve_fixed(count * Bytes{sizeof(std::int32_t)});
    in.reserve_scratch("ffn", 2 * count + width);
  }

  FfnParts<D> operator()(Placer<D>& placer) const {
    const Share& share = placer.share(name_);
    const Split<D> first = placer.split_rows(matrices_.front(), share);
    const Split<D> up = matrices_.size() == 3 ? placer.split_rows(matrices_[1], share) : Split<D>();
    const Split<D> down = by_neuron_ ? placer.split_rows(matrices_.back(), share)
                                     : placer.split_columns(matrices_.back(), share.resident);
    std::vector<std::int32_t> order = share.order;
    if (order.empty()) {
      order.resize(matrices_.front().rows());
      std::iota(order.begin(), order.end(), 0);
    }
    std::vector<float> floors;
    for (std::size_t at = share.resident; at < floors_.size(); ++at) floors.push_back(floors_[order[at]]);
    return {name_,
            {first.hot, up.hot, down.hot, by_neuron_, activation_},
            {first.cold, up.cold, down.cold, by_neuron_, activation_, placer.on_host(std::span<const float>(floors))},
            order,
            placer.on_device(std::span(share.order))};
  }

 private:
  WeightGroup group(const Loader<D>& in) const {
    const Weights<D>& down = matrices_.back();
    WeightGroup group{name_, WeightGroup::Kind::neurons, matrices_.front().rows()};
    group.later_bytes = (matrices_.size() == 3 ? matrices_[1].row_bytes() : 0) + (by_neuron_ ? down.row_bytes() : 0);
    group.unit_bytes = matrices_.front().row_bytes() + group.later_bytes + (by_neuron_ ? 0 : down.column_bytes());
    group.granularity = by_neuron_ ? 32 : std::max(32, down.format().block_size);
    group.reorderable = by_neuron_;
    group.gate_first = activation_.is_sparse();
    if (!floors_.empty()) group.above_floors = in.metadata().get("pi." + in.name("predictor.above_floors"), 1.0);
    return group;
  }

  std::string name_;
  Activation activation_;
  std::vector<Weights<D>> matrices_;  // the gate if there is one, up, and down
  bool by_neuron_ = false;
  std::vector<float> floors_;
};

}  // namespace pi::detail::inline PI_ISA
