// Matrix products on the GPU: choosing the kernel, and rounding the input for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "pi/cuda/cuda.hpp"

namespace pi::detail::inline PI_ISA {

template <class D, class T>
gpu::Rows<T> plain(const Tensor<D, T>& tensor) {
  return {tensor.data(), tensor.rows(), tensor.columns(), tensor.stride()};
}

inline gpu::Weights plain(const Matrix<Cuda>& matrix) {
  return {matrix.data, matrix.rows, matrix.columns, matrix.stride};
}

// The input of one or more products, rounded at most once for each kind of kernel.
class GpuOperand {
 public:
  GpuOperand(Tensor<Cuda> x, Arena& arena, gpu::Stream stream) : x_(std::move(x)), arena_(arena), stream_(stream) {}

  // From here on the tensor cores win, although they compute every row for 128 tokens.
  bool is_wide() const { return x_.rows() > 8; }

  // Neighbours that share a format are one launch.
  void multiply(std::span<const Product<Cuda>> products) {
    while (!products.empty()) {
      const GpuKernels* kernels = products.front().matrix.kernels;
      gpu::RowProduct batch;
      for (; !products.empty() && products.front().matrix.kernels == kernels &&
             batch.count < gpu::RowProduct::most_targets;
           products = products.subspan(1)) {
        const auto& [matrix, bias, out, write] = products.front();
        batch.targets[batch.count++] = {plain(matrix), bias, plain(out),
                                        write == Write::add ? gpu::Finish::add : gpu::Finish::replace};
      }
      launch(*kernels, batch);
    }
  }

  // A selection only spares work: outputs that it leaves out may be written or not.
  void multiply(const Matrix<Cuda>& matrix, const Tensor<Cuda>& out, gpu::Finish finish, Activation activation = {},
                const Selection<Cuda>& selection = {}) {
    gpu::RowProduct batch{.targets = {{plain(matrix), nullptr, plain(out), finish, activation}}, .count = 1};
    batch.selection = plain(selection);
    launch(*matrix.kernels, batch);
  }

  // y += x * matrix, where x is zero outside the selection.
  void accumulate(const Matrix<Cuda>& matrix, const Selection<Cuda>& selection, const Tensor<Cuda>& y) {
    if (is_wide()) {
      matrix.kernels->multiply_tiles({plain(matrix), nullptr, plain(y), gpu::Finish::add}, halves(), true, stream_);
      return;
    }
    const int splits = std::clamp(matrix.rows / 64, 1, 64 / x_.rows());
    const auto partials = arena_.tensor<Cuda>(x_.rows() * splits, y.columns());
    matrix.kernels->accumulate_rows(plain(matrix), plain(x_), plain(selection), plain(partials), stream_);
    gpu::add_partials(plain(partials), plain(y), stream_);
  }

 private:
  void launch(const GpuKernels& kernels, gpu::RowProduct& batch) {
    if (is_wide()) {
      for (const auto& target : std::span(batch.targets, batch.count))
        kernels.multiply_tiles(target, halves(), false, stream_);
      return;
    }
    batch.x = plain(x_);
    if (kernels.takes_int8) batch.rounded = bytes();
    kernels.multiply_rows(batch, stream_);
  }

  gpu::Int8Rows bytes() {
    const bool fresh = !bytes_;
    if (fresh) {
      bytes_ = arena_.tensor<Cuda, std::int8_t>(x_.rows(), x_.columns());
      scales_ = arena_.tensor<Cuda>(x_.rows(), x_.columns() / 32);
    }
    const gpu::Int8Rows rounded{plain(bytes_), plain(scales_)};
    if (fresh) gpu::round_to_int8(plain(x_), rounded, stream_);
    return rounded;
  }

  gpu::HalfRows halves() {
    const bool fresh = !halves_;
    if (fresh) {
      halves_ = arena_.tensor<Cuda, Half>(x_.rows(), round_up(x_.columns(), 8));
      scales_ = arena_.tensor<Cuda>(1, x_.rows());
    }
    const gpu::HalfRows rounded{plain(halves_), scales_.data()};
    if (fresh) gpu::round_to_half(plain(x_), rounded, stream_);
    return rounded;
  }

  Tensor<Cuda> x_;
  Arena& arena_;
  gpu::Stream stream_;
  Tensor<Cuda, std::int8_t> bytes_;  // if it is narrow
  Tensor<Cuda, Half> halves_;        // if it is wide
  Tensor<Cuda> scales_;
};

}  // namespace pi::detail::inline PI_ISA
