// Attention with grouped heads, within a sequence or to another one. Keys and values are kept in the session's cache,
// in F16.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "pi/nn/linear.hpp"
#include "pi/nn/rope.hpp"

namespace pi::inline PI_ISA {

struct AttentionOptions {
  RopeStyle rope = RopeStyle::adjacent;  // of self-attention
  std::optional<float> scale;            // of the scores; by default, 1 / sqrt(a head's size)
};

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

template <Device D>
Heads read_heads(const Loader<D>& in, const AttentionOptions& options) {
  const int count = in.size("attention.head_count"), key_count = in.size("attention.head_count_kv", count);
  const int size = in.size("attention.key_length", in.size("embedding_length") / count);
  if (count % key_count != 0 || count > 4096) in.refuse("{} heads cannot share {} key heads", count, key_count);
  if (size % 8 != 0 || size > 256) in.refuse("a head's size must be a multiple of 8, up to 256, not {}", size);
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(size)));
  if (!(scale > 0)) in.refuse("the scale of attention's scores cannot be {}", scale);
  return {count, key_count, size, scale, options.rope};
}

template <Device D, Quants Q>
struct AttentionWeights {
  AttentionWeights(const Loader<D>& in, const AttentionOptions& options)
      : heads(read_heads(in, options)),
        query(in, "attn_q", {heads.count * heads.size, in.size("embedding_length")}),
        key(in, "attn_k", {heads.key_count * heads.size, in.size("embedding_length")}),
        value(in, "attn_v", {key.rows(), in.size("embedding_length")}),
        output(in, "attn_output", {in.size("embedding_length"), query.rows()}),
        cache(in.reserve_cache(key.rows())) {
    in.reserve_scratch("attention", 2 * query.rows() + 2 * key.rows());
  }

  Heads heads;
  Linear<Q, D> query, key, value, output;
  int cache;
};

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

// What each head adds to a score, by the key's position less the query's. Layers may share one.
template <Device D>
class DistanceBias {
 public:
  // It is tabulated from -reach to reach, and the ends stand for everything beyond them.
  DistanceBias(const Loader<D>& in, int reach, const std::function<float(int head, int distance)>& bias)
      : reach_(reach) {
    const int heads = detail::read_heads(in, {}).count;
    if (reach < 0 || reach > (1 << 24) / heads) in.refuse("an attention bias cannot reach {} positions", reach);
    std::vector<float> table;
    for (int head = 0; head < heads; ++head) {
      for (int distance = -reach; distance <= reach; ++distance) table.push_back(bias(head, distance));
    }
    table_ = in.resident(std::move(table));
  }

  Heads added_to(Heads heads) const {
    heads.bias = *table_;
    heads.reach = reach_;
    return heads;
  }

 private:
  Committed<const float*> table_;
  int reach_;
};

// Each row attends to its `visible` slots.
template <Device D, Quants Q = AnyQuant>
class Attention {
 public:
  explicit Attention(const Loader<D>& in, const AttentionOptions& options = {})
      : weights_(in, options),
        frequencies_(in.resident(options.rope == RopeStyle::none ? std::vector<float>()
                                                                 : detail::rope_frequencies(in, weights_.heads.size))) {
  }

  // y += attention(x)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x) const { run(step, y, x, weights_.heads); }
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x, const DistanceBias<D>& bias) const {
    run(step, y, x, bias.added_to(weights_.heads));
  }

 private:
  void run(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x, Heads heads) const {
    const auto [queries, keys, values] =
        Linear<Q, D>::template together<3>(step, x, {&weights_.query, &weights_.key, &weights_.value});
    heads.frequencies = *frequencies_;
    weights_.output.add_to(step, y, step.queue().attend(queries, keys, values, heads, step.cache(weights_.cache)));
  }

  detail::AttentionWeights<D, Q> weights_;
  Committed<const float*> frequencies_;
};

// Each row attends to its `source` slots, which the rows of an earlier pass have filled.
template <Device D, Quants Q = AnyQuant>
class CrossAttention {
 public:
  explicit CrossAttention(const Loader<D>& in, const AttentionOptions& options = {}) : weights_(in, options) {}

  // In the source's pass: keeps the keys and values of `source` in its rows' slots.
  void store(Step<D>& step, const Tensor<D>& source) const {
    const auto [keys, values] = Linear<Q, D>::template together<2>(step, source, {&weights_.key, &weights_.value});
    step.queue().store_source(keys, values, weights_.heads, step.cache(weights_.cache));
  }

  // y += attention(x, the source)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x) const {
    const Tensor<D> queries = weights_.query(step, x);
    weights_.output.add_to(step, y, step.queue().attend_to_source(queries, weights_.heads, step.cache(weights_.cache)));
  }

 private:
  detail::AttentionWeights<D, Q> weights_;
};

}  // namespace pi::inline PI_ISA
