// A gated feed-forward layer whose hot neurons are on the device, and whose cold ones the CPU computes at the same
// time. All of a neuron's weights are on one side, so a layer needs one hand-off, and none if it has no cold neurons.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "pi/nn/neuron_predictor.hpp"

namespace pi::detail::inline PI_ISA {

inline std::optional<Activation> activation_named(std::string_view name) {
  if (name == "silu" || name == "swish") return Activation{Activation::Kind::silu};
  if (name == "relu") return Activation{Activation::Kind::relu};
  return std::nullopt;
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

template <Quants Q, Device D>
class HybridFFN {
  struct Parts;

 public:
  // An FFN whose cold neurons are under way.
  class Pending {
   public:
    // Computes the hot neurons, then waits for the cold ones, and adds the output of both to y.
    void add_to(Step<D>& step, const Tensor<D>& y) const {
      auto& queue = step.queue();
      Tensor<D> hot_values;
      if (parts_->hot.count() > 0) hot_values = queue.feed_forward(parts_->hot, x_, hot_selection_, y);
      if (ticket_) queue.join(*ticket_, y, Write::add);
      if (step.observer()) report(step, hot_values);
    }

   private:
    friend HybridFFN;

    void report(Step<D>& step, const Tensor<D>& hot_values) const {
      const int hot = parts_->hot.count(), cold = parts_->cold.count();
      const Tensor<Cpu> input = step.queue().download(x_), values = detail::host_tensor(x_.rows(), hot + cold);
      if (hot > 0) values.matrix().leftCols(hot) = step.queue().download(hot_values).matrix();
      if (cold > 0) values.matrix().rightCols(cold) = cold_values_->matrix();
      for (int row = 0; row < values.rows() && !parts_->order.empty(); ++row) {
        const std::vector<float> placed(values.data(row), values.data(row) + hot + cold);
        for (int i = 0; i < hot + cold; ++i) values.data(row)[parts_->order[i]] = placed[i];
      }
      step.observer()({parts_->name, parts_->hot.activation, input, values});
    }

    const Parts* parts_ = nullptr;
    Tensor<D> x_;
    Selection<D> hot_selection_;
    std::optional<typename D::Queue::Ticket> ticket_;
    std::shared_ptr<Tensor<Cpu>> cold_values_;  // only for an observer
  };

  explicit HybridFFN(const Loader<D>& in) {
    const int width = in.size("embedding_length"), count = in.size("feed_forward_length");
    const bool interleaved = in.has("ffn_neurons.weight"), by_neuron = interleaved || in.has("ffn_down_t.weight");
    const auto rows = [&](const char* name, int part) {
      if (interleaved) return in.template matrix<Q>("ffn_neurons.weight", {count, width, Role::neuron_rows, 3, part});
      return in.template matrix<Q>(name, {count, width, Role::neuron_rows});
    };
    const Weights<D> gate = rows("ffn_gate.weight", 0), up = rows("ffn_up.weight", 1);
    const Weights<D> down = by_neuron ? rows("ffn_down_t.weight", 2)
                                      : in.template matrix<Q>("ffn_down.weight", {width, count, Role::neuron_columns});

    const std::string name = in.name("ffn");
    const Bytes neuron_bytes = gate.row_bytes() + up.row_bytes() + (by_neuron ? down.row_bytes() : down.column_bytes());
    const int granularity = by_neuron ? 32 : std::max(32, down.format().block_size);
    in.offer({name, WeightGroup::Kind::neurons, count, neuron_bytes, granularity, by_neuron},
             in.has("ffn_rates") ? in.vector("ffn_rates", count) : std::vector<float>());
    in.reserve_fixed(count * Bytes{sizeof(std::int32_t)});
    in.reserve_scratch("ffn", 2 * count + width);

    parts_ = in.on_commit([=, activation = read_activation(in)](Placer<D>& placer) {
      const Share& share = placer.share(name);
      const Split<D> gates = placer.split_rows(gate, share), ups = placer.split_rows(up, share);
      const Split<D> downs = by_neuron ? placer.split_rows(down, share) : placer.split_columns(down, share.resident);
      return Parts{name,
                   {gates.hot, ups.hot, downs.hot, by_neuron, activation},
                   {gates.cold, ups.cold, downs.cold, by_neuron, activation},
                   share.order,
                   placer.on_device(std::span(share.order))};
    });
  }

  // Hands the cold neurons to the CPU. What is enqueued before Pending::add_to() overlaps them, and must leave x alone.
  [[nodiscard]] Pending start(Step<D>& step, const Tensor<D>& x, const Prediction<D>& prediction = {}) const {
    Pending pending;
    pending.parts_ = parts_.get();
    pending.x_ = x;
    const int hot = parts_->hot.count(), cold = parts_->cold.count();
    if (const auto& scores = prediction.scores;
        scores && (scores.rows() != x.rows() || scores.columns() != hot + cold)) {
      throw Error("{} needs {} x {} scores, not {} x {}", parts_->name, x.rows(), hot + cold, scores.rows(),
                  scores.columns());
    }
    if (cold > 0) {
      if (step.observer()) pending.cold_values_ = std::make_shared<Tensor<Cpu>>();
      const auto job = [neurons = &parts_->cold, kept = pending.cold_values_](CpuQueue& host, const Tensor<Cpu>& input,
                                                                              const Selection<Cpu>& chosen,
                                                                              const Tensor<Cpu>& out) {
        out.matrix().setZero();
        Tensor<Cpu> values = host.feed_forward(*neurons, input, chosen, out);
        if (kept) *kept = std::move(values);
      };
      pending.ticket_ = step.queue().start(x, select(step, prediction, hot, cold), x.columns(), job);
    }
    pending.hot_selection_ = select(step, prediction, 0, hot);
    return pending;
  }

  // y += ffn(x)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x, const Prediction<D>& prediction = {}) const {
    start(step, x, prediction).add_to(step, y);
  }

 private:
  struct Parts {
    std::string name;
    Neurons<D> hot;
    Neurons<Cpu> cold;
    std::vector<std::int32_t> order;  // the file's index of each neuron, hot ones first; empty if it is their own
    const std::int32_t* device_order = nullptr;
  };

  // Ordinary GGUF has no key for the activation, and PowerInfer's files imply ReLU.
  static Activation read_activation(const Loader<D>& in) {
    const std::string implied = in.container() == Container::powerinfer ? "relu" : "silu";
    const auto name = in.metadata().get("pi.activation", implied);
    const auto activation = detail::activation_named(name);
    if (!activation) in.refuse("the activation {:?} is not supported", name);
    return *activation;
  }

  Selection<D> select(Step<D>& step, const Prediction<D>& prediction, int first, int count) const {
    const auto& [scores, threshold] = prediction;
    if (!scores || count == 0) return {};
    if (parts_->order.empty())
      return step.queue().select(scores.slice_columns(first, count), threshold, nullptr, count);
    return step.queue().select(scores, threshold, parts_->device_order + first, count);
  }

  Committed<Parts> parts_;
};

}  // namespace pi::inline PI_ISA
