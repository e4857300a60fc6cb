// Calls a device's operations directly, on matrices that a test makes.
#pragma once

#include <functional>
#include <list>
#include <span>
#include <vector>

#include "support/devices.hpp"
#include "support/reference.hpp"

namespace pi::test {

template <Device D>
class Workbench {
 public:
  explicit Workbench(const D& device, const QueueLimits& limits = {})
      : device_(device), store_(device, 64_MiB), queue_(device, limits) {}

  typename D::Queue& queue() { return queue_; }

  // Rounds `values` to the format, and leaves in it the rows that the result has.
  Matrix<D> place(const Format& format, Numbers& values, const std::vector<std::int32_t>& order = {}) {
    const auto& bytes = weights_.emplace_back(encoded(format, values));
    const WeightView view{format, bytes.data(), static_cast<int>(values.rows()), static_cast<int>(values.cols()),
                          format.bytes(values.cols())};
    const Numbers rounded = decoded(format.id, bytes, values.rows(), values.cols());
    values = order.empty() ? rounded : Numbers(rounded(order, Eigen::all));
    const auto* kernels = detail::find_kernels<detail::BuiltInQuant>(device_, format.id);
    return store_.place(kernels, view, order);
  }

  template <class T>
  const T* place(const std::vector<T>& values) {
    return store_.place(std::span(values));
  }

  // Only during run(). It must have a row for each of the pass's.
  Tensor<D> input(const Numbers& values) {
    return queue_.feed(static_cast<int>(values.cols()),
                       [values](auto /*rows*/, const Tensor<Cpu>& out) { out.matrix() = values.cast<float>(); });
  }

  Numbers run(std::span<const Row> rows, const std::function<Tensor<D>()>& pass, bool repeatable = false) {
    return queue_.run(rows, pass, repeatable).matrix().template cast<double>();
  }
  Numbers run(int rows, const std::function<Tensor<D>()>& pass) { return run(std::vector<Row>(rows), pass); }

 private:
  D device_;
  std::list<std::vector<std::byte>> weights_;
  typename D::Store store_;
  typename D::Queue queue_;
};

inline std::vector<Format> all_formats() {
  std::vector<Format> formats;
  detail::BuiltInQuant::for_each([&]<class Q>(Q) { formats.push_back(format_of<Q>); });
  return formats;
}

// Activations that 8 bits hold exactly, so that a kernel which rounds them can be held to a tight bound. Each block
// has its own scale.
inline Numbers exact_activations(int rows, int columns, std::uint32_t seed) {
  Numbers values = (random_numbers(rows, columns, seed) * 70).array().round();
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      const int block = column / 32;
      if (column % 32 == (row + block) % 8) values(row, column) = block % 2 == 0 ? 127 : -127;
      values(row, column) /= 64 << (row + block) % 3;
    }
  }
  return values;
}

// A GPU's tensor cores take weights in F16.
template <Device D>
double product_tolerance(int tokens) {
  return D::has_own_memory && tokens > 1 ? 1.5e-3 : 2e-5;
}

}  // namespace pi::test
