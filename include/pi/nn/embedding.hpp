// A decoder's two ends: from tokens to vectors, and from vectors to logits.
#pragma once

#include <span>

#include "pi/nn/linear.hpp"

namespace pi::inline PI_ISA {

// A learned vector for each position, kept on the host.
template <Quants Q, Device D>
class PositionEmbedding {
 public:
  // Position 0 has the table's row `first`.
  explicit PositionEmbedding(const Loader<D>& in, int first = 0)
      : table_(in.template matrix<Q>("position_embd.weight", {0, in.size("embedding_length"), Role::vocabulary})),
        first_(first) {
    if (table_.rows() <= first) in.refuse("the table of positions has only {} rows", table_.rows());
    in.limit_positions(table_.rows() - first);
    in.reserve_scratch("residual", 2 * table_.columns());
  }

  void read(int position, float* out) const { table_.read_row(first_ + position, out); }

  Tensor<D> operator()(Step<D>& step) const {
    return step.queue().feed(table_.columns(), [this](std::span<const Row> rows, const Tensor<Cpu>& out) {
      for (int row = 0; row < out.rows(); ++row) read(rows[row].position, out.data(row));
    });
  }

 private:
  Weights<D> table_;
  int first_;
};

// A token needs one row of the table, so it stays on the host, as the file holds it. A model that ties the table to
// its head may store it under either name.
template <Quants Q, Device D>
class Embedding {
 public:
  // `width` is by default the model's.
  explicit Embedding(const Loader<D>& in, int width = 0)
      : table_(in.template matrix<Q>(
            in.has("token_embd.weight") || !in.has("output.weight") ? "token_embd.weight" : "output.weight",
            {.columns = width != 0 ? width : in.size("embedding_length"), .role = Role::vocabulary})) {
    in.limit_vocabulary(table_.rows());
    in.reserve_scratch("residual", 2 * table_.columns());
  }

  int size() const { return table_.rows(); }

  Tensor<D> operator()(Step<D>& step) const {
    return step.queue().feed(table_.columns(), [this](std::span<const Row> rows, const Tensor<Cpu>& out) {
      for (int row = 0; row < out.rows(); ++row) table_.read_row(rows[row].token, out.data(row));
    });
  }

  // The sum of each token's vector and its position's.
  Tensor<D> operator()(Step<D>& step, const PositionEmbedding<Q, D>& positions) const {
    return step.queue().feed(table_.columns(), [this, &positions](std::span<const Row> rows, const Tensor<Cpu>& out) {
      Eigen::RowVectorXf position(out.columns());
      for (int row = 0; row < out.rows(); ++row) {
        table_.read_row(rows[row].token, out.data(row));
        positions.read(rows[row].position, position.data());
        out.matrix().row(row) += position;
      }
    });
  }

 private:
  Weights<D> table_;
};

template <Quants Q, Device D>
class OutputHead {
 public:
  OutputHead(const Loader<D>& in, int vocabulary_size, int width = 0)
      : linear_(in, in.has("output.weight") ? "output" : "token_embd",
                {vocabulary_size, width != 0 ? width : in.size("embedding_length"), Role::vocabulary}) {}

  // The logits of the rows that want them.
  Tensor<D> operator()(Step<D>& step, const Tensor<D>& x) const {
    step.enter(Stage::head);
    return linear_(step, step.queue().output_rows(x));
  }

 private:
  Linear<Q, D> linear_;
};

}  // namespace pi::inline PI_ISA
