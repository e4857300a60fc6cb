// Self-attention with grouped heads. Keys and values are kept in the session's cache, in F16.
#pragma once

#include <cmath>
#include <vector>

#include "pi/nn/linear.hpp"
#include "pi/nn/rope.hpp"

namespace pi::inline PI_ISA {

struct AttentionOptions {
  RopeStyle rope = RopeStyle::adjacent;
};

template <Device D, Quants Q = AnyQuant>
class Attention {
 public:
  explicit Attention(const Loader<D>& in, const AttentionOptions& options = {})
      : heads_(read_heads(in, options)),
        query_(in, "attn_q", {heads_.count * heads_.size, in.size("embedding_length")}),
        key_(in, "attn_k", {heads_.key_count * heads_.size, in.size("embedding_length")}),
        value_(in, "attn_v", {key_.rows(), in.size("embedding_length")}),
        output_(in, "attn_output", {in.size("embedding_length"), query_.rows()}),
        frequencies_(in.resident(options.rope == RopeStyle::none ? std::vector<float>()
                                                                 : detail::rope_frequencies(in, heads_.size))),
        cache_(in.reserve_cache(key_.rows())) {
    in.reserve_scratch("attention", 2 * query_.rows() + 2 * key_.rows());
  }

  // y += attention(x)
  void add_to(Step<D>& step, const Tensor<D>& y, const Tensor<D>& x) const {
    const auto [queries, keys, values] = Linear<Q, D>::template together<3>(step, x, {&query_, &key_, &value_});
    Heads heads = heads_;
    heads.frequencies = *frequencies_;
    output_.add_to(step, y, step.queue().attend(queries, keys, values, heads, step.cache(cache_)));
  }

 private:
  static Heads read_heads(const Loader<D>& in, const AttentionOptions& options) {
    const int count = in.size("attention.head_count"), key_count = in.size("attention.head_count_kv", count);
    const int size = in.size("attention.key_length", in.size("embedding_length") / count);
    if (count % key_count != 0 || count > 4096) in.refuse("{} heads cannot share {} key heads", count, key_count);
    if (size % 8 != 0 || size > 256) in.refuse("a head's size must be a multiple of 8, up to 256, not {}", size);
    return {count, key_count, size, 1 / std::sqrt(static_cast<float>(size)), options.rope};
  }

  Heads heads_;
  Linear<Q, D> query_, key_, value_, output_;
  Committed<const float*> frequencies_;
  int cache_;
};

}  // namespace pi::inline PI_ISA
