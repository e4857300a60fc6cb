// The large products of fitting. They go through the CPU's own kernels, which are threaded and chosen at run time;
// Eigen's follow the compiler's flags, and are many times slower in a plain build.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <utility>

#include "pi/cpu/queue.hpp"
#include "pi/prepare/sparsity.hpp"
#include "pi/quant/encode.hpp"

namespace pi::detail::inline PI_ISA {

using Dense = HostMatrix<>;
using DenseRows = Eigen::Ref<const Dense>;
using Vector = Eigen::Array<float, 1, Eigen::Dynamic>;

inline std::vector<float> to_vector(const Vector& values) { return {values.begin(), values.end()}; }
inline auto as_vector(const std::vector<float>& values) { return Vector::Map(values.data(), std::ssize(values)); }

// Of each column.
inline Vector column_means(const DenseRows& values) {
  Vector sums = Vector::Zero(values.cols());
  for (const auto& row : values.rowwise()) sums += row.array();
  return sums / static_cast<float>(values.rows());
}

// Of each column of `left` with the same column of `right`.
inline Vector covariances(const DenseRows& left, const DenseRows& right) {
  const Vector left_mean = column_means(left), right_mean = column_means(right);
  Vector sums = Vector::Zero(left.cols());
  for (Eigen::Index row = 0; row < left.rows(); ++row)
    sums += (left.row(row).array() - left_mean) * (right.row(row).array() - right_mean);
  return sums / static_cast<float>(left.rows());
}

// Never quite zero, so that they can be divided by.
inline Vector deviations(const DenseRows& values) {
  const Vector exact = covariances(values, values).sqrt();
  return exact.max(1e-4F * exact.mean() + 1e-15F);
}

// Fills `out` with x * weights^T, or, by neuron, with x * weights.
using Accelerator =
    std::function<void(const Tensor<Cpu>& x, const Matrix<Cpu>& weights, bool by_neuron, const Tensor<Cpu>& out)>;

class Algebra {
 public:
  explicit Algebra(const Cpu& cpu, Accelerator accelerator = {})
      : cpu_(cpu), context_(cpu.pool()), queue_(cpu), accelerator_(std::move(accelerator)) {}

  CpuQueue& queue() { return queue_; }
  CpuContext& context() { return context_; }

  static Tensor<Cpu> view(const DenseRows& values) {
    return {{std::shared_ptr<float>(), const_cast<float*>(values.data())},
            static_cast<int>(values.rows()),
            static_cast<int>(values.cols()),
            values.outerStride()};
  }

  Matrix<Cpu> bind(const DenseRows& values) const {
    return {cpu_.kernels<F32>(), reinterpret_cast<const std::byte*>(values.data()), static_cast<int>(values.rows()),
            static_cast<int>(values.cols()), values.outerStride() * Bytes{sizeof(float)}};
  }

  Matrix<Cpu> bind(const PackedMatrix& packed) const {
    return {find_kernels<BuiltInQuant>(cpu_, packed.format.id), packed.bytes.data(), packed.rows, packed.columns,
            packed.format.bytes(packed.columns)};
  }

  // x * weights^T
  Dense project(const DenseRows& x, const Matrix<Cpu>& weights) {
    Dense out(x.rows(), weights.rows);
    if (accelerated(x, weights, false, out)) return out;
    in_batches(x, out, [&](const auto& from, const auto& to) {
      multiply(context_, std::array{Product<Cpu>{weights, nullptr, to}}, from);
    });
    return out;
  }

  // x * weights
  Dense combine(const DenseRows& x, const Matrix<Cpu>& weights) {
    Dense out = Dense::Zero(x.rows(), weights.columns);
    if (accelerated(x, weights, true, out)) return out;
    in_batches(x, out,
               [&](const auto& from, const auto& to) { RowSums(context_, weights, from).write_dense(to, Write::add); });
    return out;
  }

  // fill(row, values) is given zeros.
  PackedMatrix pack(const Format& format, int rows, int columns, const auto& fill) {
    PackedMatrix packed{format, rows, columns, std::vector<std::byte>(rows * format.bytes(columns))};
    context_.for_each_row(rows, [&](int row) {
      Vector values = Vector::Zero(columns);
      fill(row, values);
      encode(format, {values.data(), static_cast<std::size_t>(columns)},
             packed.bytes.data() + row * format.bytes(columns));
    });
    return packed;
  }

  // What a predictor with weights gives for these inputs, exactly as the model would compute it.
  Dense scores(const FittedPredictor& predictor, const DenseRows& x) {
    if (accelerator_ && predictor.hidden.rows == 0) {
      const auto input =
          queue_.standardize(view(x), predictor.mean.data(), predictor.scale.data(), predictor.rows.columns);
      Dense out = project(input.matrix(), bind(predictor.rows));
      out.array().rowwise() += as_vector(predictor.bias);
      return out;
    }
    const Scorer<Cpu> scorer{predictor.mean.data(),
                             predictor.scale.data(),
                             bind(predictor.hidden),
                             predictor.hidden_bias.data(),
                             predictor.kind == PredictorKind::mlp,
                             bind(predictor.rows),
                             predictor.bias.data()};
    Dense out(x.rows(), predictor.rows.rows);
    in_batches(x, out, [&](const auto& from, const auto& to) { to.matrix() = scorer(queue_, from).matrix(); });
    return out;
  }

 private:
  bool accelerated(const DenseRows& x, const Matrix<Cpu>& weights, bool by_neuron, Dense& out) const {
    if (accelerator_) accelerator_(view(x), weights, by_neuron, view(out));
    return accelerator_ != nullptr;
  }

  // So many rows stay in the cache while the weights go by.
  static void in_batches(const DenseRows& x, Dense& out, const auto& work) {
    constexpr int batch = 256;
    const Tensor<Cpu> from = view(x), to = view(out);
    for (int first = 0; first < from.rows(); first += batch) {
      const int count = std::min(batch, from.rows() - first);
      work(from.slice_rows(first, count), to.slice_rows(first, count));
    }
  }

  Cpu cpu_;
  CpuContext context_;
  CpuQueue queue_;
  Accelerator accelerator_;
};

}  // namespace pi::detail::inline PI_ISA
