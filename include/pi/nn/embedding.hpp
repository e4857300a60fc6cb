// A decoder's two ends: from tokens to vectors, and from vectors to logits.
#pragma once

#include <span>

#include "pi/nn/linear.hpp"

namespace pi::inline PI_ISA {

// A token needs one row of the table, so it stays on the host, as the file holds it. A model that ties the table to
// its head may store it under either name.
template <Quants Q, Device D>
class Embedding {
 public:
  explicit Embedding(const Loader<D>& in)
      : table_(in.template matrix<Q>(
            in.has("token_embd.weight") || !in.has("output.weight") ? "token_embd.weight" : "output.weight",
            {.columns = in.size("embedding_length"), .role = Role::vocabulary})) {
    in.limit_vocabulary(table_.rows());
    in.reserve_scratch("residual", 2 * table_.columns());
  }

  int size() const { return table_.rows(); }

  Tensor<D> operator()(Step<D>& step) const {
    return step.queue().feed(table_.columns(), [this](std::span<const Row> rows, const Tensor<Cpu>& out) {
      for (int row = 0; row < out.rows(); ++row) table_.read_row(rows[row].token, out.data(row));
    });
  }

 private:
  Weights<D> table_;
};

template <Quants Q, Device D>
class OutputHead {
 public:
  OutputHead(const Loader<D>& in, int vocabulary_size)
      : linear_(in, in.has("output.weight") ? "output" : "token_embd",
                {.rows = vocabulary_size, .columns = in.size("embedding_length"), .role = Role::vocabulary}) {}

  // The logits of the rows that want them.
  Tensor<D> operator()(Step<D>& step, const Tensor<D>& x) const { return linear_(step, step.queue().output_rows(x)); }

 private:
  Linear<Q, D> linear_;
};

}  // namespace pi::inline PI_ISA
