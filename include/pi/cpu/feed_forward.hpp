// An FFN's neurons on the CPU. This is where a model's cold part spends its time.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>

#include "pi/cpu/row_sums.hpp"

namespace pi::detail::inline PI_ISA {

// The chosen ones among `count` neurons from `first` on, numbered from there.
Selection<Cpu> slice_selection(const Selection<Cpu>& all, int first, int count, Arena& arena);

}  // namespace pi::detail::inline PI_ISA

#if PI_DEFINES

namespace pi::detail::inline PI_ISA {

PI_FUNC Selection<Cpu> slice_selection(const Selection<Cpu>& all, int first, int count, Arena& arena) {
  if (!all || (first == 0 && all.columns() == 1 + count)) return all;
  const auto part = arena.tensor<Cpu, std::int32_t>(all.rows(), 1 + count);
  for (int token = 0; token < all.rows(); ++token) {
    const auto kept = chosen_between(all, token, first, first + count);
    std::ranges::transform(kept, part.data(token) + 1, [&](std::int32_t neuron) { return neuron - first; });
    *part.data(token) = static_cast<std::int32_t>(kept.size());
  }
  return part;
}

class FeedForward {
 public:
  FeedForward(CpuContext& context, const Neurons<Cpu>& neurons, const Tensor<Cpu>& x, Selection<Cpu> selection)
      : context_(context),
        neurons_(neurons),
        selection_(std::move(selection)),
        x_(x),
        values_(context.arena().tensor<Cpu>(x.rows(), neurons.count())) {}

  // Returns the neurons' values.
  Tensor<Cpu> write_to(const Tensor<Cpu>& y, Write mode) {
    const int tokens = values_.rows();
    const bool together = selection_ ? tokens >= dense_tokens && !is_scant() : tokens > 1;
    together ? fire_together() : fire_listed();
    if (!neurons_.down_by_neuron) {
      multiply(context_, std::array{Product<Cpu>{neurons_.down, nullptr, y, mode}}, values_);
    } else {
      const RowSums sums(context_, neurons_.down, values_);
      together&& x_.is_wide() ? sums.write_dense(y, mode) : sums.write_sparse(y, selection_, mode);
    }
    if (neurons_.output_bias != nullptr)
      y.matrix().rowwise() += Eigen::RowVectorXf::Map(neurons_.output_bias, y.columns());
    return values_;
  }

 private:
  // From this many tokens on, computing every neuron beats listing those that each token chose.
  static constexpr int dense_tokens = 8;

  // A short prompt of a sparse model chooses so few neurons that listing them still wins.
  bool is_scant() const {
    if (!selection_ || !neurons_.down_by_neuron || values_.rows() > 64) return false;
    return selection_.matrix().col(0).sum() < values_.rows() * neurons_.count() / 4;
  }

  // Whether a few tokens leave so many neurons at zero that only the gates are worth reading for all.
  bool skips_later_rows() const { return !selection_ && !x_.is_wide() && neurons_.gives_zeros(); }

  // Many tokens choose nearly every neuron between them, so all are computed, and the selection is only a mask.
  void fire_together() {
    x_.prepare_for(neurons_.gate, context_);
    x_.prepare_for(neurons_.up, context_);
    const bool all_up = neurons_.up && !skips_later_rows();
    context_.run_guided(neurons_.count(), x_.task_sizes(neurons_.gate), [&](int first, int count, Arena& scratch) {
      const auto gate = x_.project(neurons_.gate, first, count, scratch);
      const auto up = all_up ? x_.project(neurons_.up, first, count, scratch) : Tensor<Cpu>();
      for (int token = 0; token < values_.rows(); ++token) {
        open_gates(gate.row(token), [&](std::size_t i) { return first + i; });
        if (up) apply_up(gate.row(token), up.row(token));
        const auto out = values_.row(token).subspan(first, count);
        if (selection_) {
          std::ranges::fill(out, 0.0F);
          for (const int i : chosen_between(selection_, token, first, first + count)) {
            out[i - first] = gate.row(token)[i - first];
          }
        } else {
          std::ranges::copy(gate.row(token), out.begin());
          if (neurons_.up && !up)
            in_batches(token, first, first + count, [&](auto listed) { complete(token, listed, gate.row(token)); });
        }
      }
    });
  }

  // Calls work(neurons) for batches of a token's chosen neurons in [first, last).
  void in_batches(int token, int first, int last, const auto& work) const {
    const auto chosen = selection_ ? chosen_between(selection_, token, first, last) : std::span<const std::int32_t>();
    const int total = selection_ ? static_cast<int>(chosen.size()) : last - first;
    std::array<std::int32_t, batch_rows> batch;
    for (int done = 0; done < total; done += batch_rows) {
      const auto part = std::span(batch).first(std::min(batch_rows, total - done));
      if (selection_) {
        std::ranges::copy(chosen.subspan(done, part.size()), part.begin());
      } else {
        std::iota(part.begin(), part.end(), first + done);
      }
      work(part);
    }
  }

  // The tasks divide the first token's neurons. Several tokens take turns on a few, whose rows then come from memory
  // once.
  void fire_listed() {
    x_.round_for(neurons_.gate, context_);
    x_.round_for(neurons_.up, context_);
    const int listed = std::max(selection_ ? *selection_.data() : neurons_.count(), 1);
    const auto boundary = [&](int index) {
      if (index == listed) return neurons_.count();
      return selection_ && index > 0 ? selection_.data()[1 + index] : index;
    };
    const int least = least_task_rows(neurons_.gate, 4), most = values_.rows() == 1 ? batch_rows : std::max(least, 32);
    context_.run_guided(listed, {least, most}, [&](int index, int count, Arena& /*scratch*/) {
      const int first = boundary(index), last = boundary(index + count);
      for (int token = 0; token < values_.rows(); ++token) {
        std::fill(values_.data(token) + first, values_.data(token) + last, 0.0F);
        in_batches(token, first, last, [&](std::span<std::int32_t> batch) { fire(token, batch); });
      }
    });
  }

  // neuron_at(i) is the neuron that values[i] belongs to.
  void open_gates(std::span<float> values, const auto& neuron_at) const {
    for (std::size_t i = 0; neurons_.gate_bias != nullptr && i < values.size(); ++i)
      values[i] += neurons_.gate_bias[neuron_at(i)];
    activate(values, neurons_.activation);
    for (std::size_t i = 0; neurons_.thresholds != nullptr && i < values.size(); ++i) {
      values[i] = std::abs(values[i]) < neurons_.thresholds[neuron_at(i)] ? 0 : values[i];
    }
  }

  void apply_up(std::span<float> values, std::span<float> up) const {
    if (neurons_.activation.on_both) activate(up, neurons_.activation);
    as_array(values) *= as_array(up);
  }

  static void drop_zeros(std::span<std::int32_t>& listed, std::span<float>& values) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < listed.size(); ++i) {
      listed[kept] = listed[i];
      values[kept] = values[i];
      kept += values[i] != 0 ? 1 : 0;
    }
    listed = listed.first(kept);
    values = values.first(kept);
  }

  void fire(int token, std::span<std::int32_t> listed) const {
    std::array<float, batch_rows> storage;
    const std::span<float> values = std::span(storage).first(listed.size());
    x_.dot(neurons_.gate, RowBatch(neurons_.gate, listed).list(), token, values.data());
    open_gates(values, [&](std::size_t i) { return listed[i]; });
    complete(token, listed, values);
  }

  // Gate first: a neuron that has given zero needs no further row.
  void complete(int token, std::span<std::int32_t> listed, std::span<float> values) const {
    drop_zeros(listed, values);
    if (neurons_.up) {
      std::array<float, batch_rows> up;
      x_.dot(neurons_.up, RowBatch(neurons_.up, listed).list(), token, up.data());
      apply_up(values, std::span(up).first(values.size()));
    }
    for (std::size_t i = 0; i < listed.size(); ++i) values_.data(token)[listed[i]] = values[i];
  }

  CpuContext& context_;
  const Neurons<Cpu>& neurons_;
  Selection<Cpu> selection_;
  Operand x_;
  Tensor<Cpu> values_;  // [tokens, neurons]
};

}  // namespace pi::detail::inline PI_ISA

#endif
