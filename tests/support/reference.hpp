// The equations, in double precision and with none of the library's layers or kernels.
#pragma once

#include <cmath>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "support/tiny_llama.hpp"

namespace pi::test::reference {

inline Numbers rms_norm(const Numbers& x, const Numbers& gain, double epsilon) {
  const Eigen::ArrayXd size = (x.array().square().rowwise().mean() + epsilon).sqrt();
  return (x.array().colwise() / size).rowwise() * gain.row(0).array();
}

// x * weights^T
inline Numbers product(const Numbers& x, const Numbers& weights) { return x.lazyProduct(weights.transpose()); }

inline Numbers activated(const Numbers& x, bool relu) {
  return x.unaryExpr([&](double value) { return relu ? std::max(value, 0.0) : value / (1 + std::exp(-value)); });
}

// Row i is at position i. Each head has twice as many values as there are frequencies.
inline Numbers rotated(Numbers x, std::span<const float> frequencies, bool neox) {
  const auto pairs = std::ssize(frequencies);
  for (int position = 0; position < x.rows(); ++position) {
    for (int index = 0; index < x.cols() / 2; ++index) {
      const auto head = index / pairs * 2 * pairs, pair = index % pairs;
      double &a = x(position, head + (neox ? pair : 2 * pair)),
             &b = x(position, head + (neox ? pair + pairs : 2 * pair + 1));
      const double angle = position * static_cast<double>(frequencies[pair]), before = a;
      a = a * std::cos(angle) - b * std::sin(angle);
      b = before * std::sin(angle) + b * std::cos(angle);
    }
  }
  return x;
}

// What is added to a scaled score, by the rows of its query and its key.
using Bias = std::function<double(int head, int query, int key)>;
inline constexpr double unseen = -std::numeric_limits<double>::infinity();

inline Numbers attention(const Numbers& queries, const Numbers& keys, const Numbers& values, int size, double scale,
                         const Bias& bias) {
  Numbers out(queries.rows(), queries.cols());
  for (int head = 0; head < queries.cols() / size; ++head) {
    const auto shared = head / (queries.cols() / keys.cols()) * size;
    Numbers weights = scale * product(queries.middleCols(head * size, size), keys.middleCols(shared, size));
    for (int query = 0; query < queries.rows(); ++query) {
      for (int key = 0; key < keys.rows(); ++key)
        weights(query, key) = std::exp(weights(query, key) + bias(head, query, key));
      weights.row(query) /= weights.row(query).sum();
    }
    out.middleCols(head * size, size) = product(weights, values.middleCols(shared, size).transpose());
  }
  return out;
}

// Each row sees itself and those before it, up to `window` in all.
inline Numbers attention(const Numbers& queries, const Numbers& keys, const Numbers& values, int size,
                         int window = 1 << 30) {
  return attention(queries, keys, values, size, 1 / std::sqrt(size),
                   [&](int /*head*/, int query, int key) { return key <= query && query - key < window ? 0 : unseen; });
}

struct Pass {
  Numbers logits;
  std::vector<Numbers> neurons;  // each layer's values
};

inline Pass llama(const Checkpoint& model, std::span<const Token> tokens) {
  const Metadata& keys = model.metadata;
  const auto weights = [&](const std::string& name) { return values_of(model, name + ".weight"); };
  const auto has = [&](const std::string& name) { return model.tensors.contains(name + ".weight"); };
  const int size = keys.get<int>("llama.embedding_length") / keys.get<int>("llama.attention.head_count");
  const bool relu = model.container == Container::powerinfer || keys.contains("pi.activation");
  std::vector<float> frequencies(size / 2);
  for (int pair = 0; pair < size / 2; ++pair) {
    const double divisor =
        has("rope_freqs") ? weights("rope_freqs")(0, pair) : keys.get("llama.rope.scaling.factor", 1.0);
    frequencies[pair] = static_cast<float>(std::pow(10000, -2.0 * pair / size) / divisor);
  }

  Pass pass;
  Numbers x = weights("token_embd")(std::vector(tokens.begin(), tokens.end()), Eigen::all);
  for (int layer = 0; layer < keys.get<int>("llama.block_count"); ++layer) {
    const std::string in = fmt::format("blk.{}.", layer);
    const auto linear = [&](const Numbers& input, const std::string& name) {
      Numbers out = product(input, weights(in + name));
      if (model.tensors.contains(in + name + ".bias")) out.rowwise() += values_of(model, in + name + ".bias").row(0);
      return out;
    };
    Numbers h = rms_norm(x, weights(in + "attn_norm"), 1e-5);
    const bool neox = keys.contains("pi.rope_style");
    x += linear(attention(rotated(linear(h, "attn_q"), frequencies, neox),
                          rotated(linear(h, "attn_k"), frequencies, neox), linear(h, "attn_v"), size),
                "attn_output");
    h = rms_norm(x, weights(in + "ffn_norm"), 1e-5);
    Numbers values = activated(linear(h, "ffn_gate"), relu).cwiseProduct(linear(h, "ffn_up"));
    if (has(in + "fc1")) {
      const Numbers scores = linear(activated(linear(x, "fc1"), true), "fc2");
      values = (scores.array() >= keys.get("powerinfer.sparse_threshold", 0.0)).select(values, 0);
    }
    x += has(in + "ffn_down") ? linear(values, "ffn_down") : product(values, weights(in + "ffn_down_t").transpose());
    pass.neurons.push_back(values);
  }
  pass.logits = product(rms_norm(x, weights("output_norm"), 1e-5), weights(has("output") ? "output" : "token_embd"));
  return pass;
}

}  // namespace pi::test::reference
