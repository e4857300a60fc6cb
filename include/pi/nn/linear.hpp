// A matrix product, with a bias if the file has one. Rows that do not fit on the device are computed by the CPU.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "pi/nn/loader.hpp"
#include "pi/nn/step.hpp"

namespace pi::inline PI_ISA {

template <Quants Q, Device D>
class Linear {
 public:
  // Reads "`name`.weight" and "`name`.bias".
  Linear(const Loader<D>& in, const std::string& name, const MatrixOptions& options = {}) {
    const Weights<D> weights = in.template matrix<Q>(name + ".weight", options);
    rows_ = weights.rows();
    const auto bias = in.has(name + ".bias") ? in.vector(name + ".bias", rows_) : std::vector<float>();
    in.offer({weights.name(), WeightGroup::Kind::rows, rows_, weights.row_bytes()});
    in.reserve_fixed(std::ssize(bias) * Bytes{sizeof(float)});
    in.reserve_scratch("product's input", weights.columns());
    parts_ = in.on_commit([weights, bias](Placer<D>& placer) {
      const Split<D> split = placer.split_rows(weights, placer.share(weights.name()));
      const std::size_t hot = bias.empty() ? 0 : split.hot.rows;
      return Parts{split, placer.on_device(std::span(bias).first(hot)), placer.on_host(std::span(bias).subspan(hot))};
    });
  }

  int rows() const { return rows_; }

  Tensor<D> operator()(Step<D>& step, const Tensor<D>& x) const { return together<1>(step, x, {this})[0]; }

  // y += this(x)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x) const { run<1>(step, x, {this}, {y}, Write::add); }

  // Several products of one input, which is then prepared only once.
  template <std::size_t N>
  static std::array<Tensor<D>, N> together(Step<D>& step, const Tensor<D>& x,
                                           const std::array<const Linear*, N>& layers) {
    std::array<Tensor<D>, N> outs;
    for (std::size_t i = 0; i < N; ++i) outs[i] = step.queue().tensor(x.rows(), layers[i]->rows_);
    run(step, x, layers, outs, Write::replace);
    return outs;
  }

 private:
  struct Parts {
    Split<D> matrix;
    const float* hot_bias = nullptr;
    const float* cold_bias = nullptr;
  };

  template <std::size_t N>
  static void run(Step<D>& step, const Tensor<D>& x, const std::array<const Linear*, N>& layers,
                  const std::array<Tensor<D>, N>& outs, Write write) {
    if (x.rows() == 0) return;
    auto& queue = step.queue();
    std::array<std::optional<typename D::Queue::Ticket>, N> tickets;
    std::array<Product<D>, N> products;
    std::size_t count = 0;
    for (std::size_t i = 0; i < N; ++i) {
      const Parts* parts = layers[i]->parts_.get();
      const auto& [hot, cold] = parts->matrix;
      if (hot) products[count++] = {hot, parts->hot_bias, outs[i].slice_columns(0, hot.rows), write};
      if (!cold) continue;
      tickets[i] =
          queue.start(x, {}, cold.rows, [parts](CpuQueue& host, const auto& input, const auto&, const auto& out) {
            host.multiply(std::array{Product<Cpu>{parts->matrix.cold, parts->cold_bias, out}}, input);
          });
    }
    if (count > 0) queue.multiply(std::span<const Product<D>>(products).first(count), x);
    for (std::size_t i = 0; i < N; ++i) {
      const auto& [hot, cold] = layers[i]->parts_->matrix;
      if (tickets[i]) queue.join(*tickets[i], outs[i].slice_columns(hot.rows, cold.rows), write);
    }
  }

  int rows_ = 0;
  Committed<Parts> parts_;
};

}  // namespace pi::inline PI_ISA
