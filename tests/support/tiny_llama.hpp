// A synthetic two-layer Llama with random weights, in each kind of file that users have.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "pi/core/row.hpp"
#include "pi/io/gguf_writer.hpp"
#include "support/numbers.hpp"
#include "support/testing.hpp"

namespace pi::test {

struct TinyLlama {
  Format format = format_of<F32>;
  bool relu = false;
  bool by_neuron = false;
  bool predictor = false;  // makes it one of PowerInfer's, which are also ReLU and stored by neuron
  bool tied = false;
  int width = 128, neurons = 352, heads = 4, key_heads = 2, layers = 2, context = 128;
  int rows = 264;  // of the embedding table; the tokenizer has 260 tokens

  Checkpoint checkpoint() const {
    Checkpoint model{predictor ? Container::powerinfer : Container::gguf, metadata(), {}, {}, {}, "tiny"};
    std::uint32_t seed = 0;
    const auto add = [&](const std::string& name, int count, int columns, double gain = 1) {
      const Format& stored = columns % format.block_size == 0 ? format : format_of<F16>;
      const Numbers values = random_numbers(count, columns, ++seed, gain / std::sqrt(columns));
      model.add(name + ".weight", stored.id, {columns, count}, encoded(stored, values));
    };
    const auto add_norm = [&](const std::string& name) {
      model.add(name + ".weight", F32::id, {width},
                encoded(format_of<F32>, random_numbers(1, width, ++seed, 0.2).array() + 1));
    };
    add("token_embd", rows, width, std::sqrt(width));
    for (int layer = 0; layer < layers; ++layer) {
      const std::string in = fmt::format("blk.{}.", layer);
      add_norm(in + "attn_norm"), add_norm(in + "ffn_norm");
      add(in + "attn_q", width, width), add(in + "attn_output", width, width);
      add(in + "attn_k", width / heads * key_heads, width), add(in + "attn_v", width / heads * key_heads, width);
      add(in + "ffn_gate", neurons, width), add(in + "ffn_up", neurons, width);
      by_neuron || predictor ? add(in + "ffn_down_t", neurons, width) : add(in + "ffn_down", width, neurons, 1.5);
      if (predictor) add(in + "fc1", 32, width), add(in + "fc2", neurons, 32);
    }
    add_norm("output_norm");
    if (!tied) add("output", rows, width, 2);
    return model;
  }

 private:
  Metadata metadata() const {
    std::vector<std::string> tokens{"<unk>", "<s>", "</s>"};
    std::vector<int> types{2, 3, 3};
    for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte)), types.push_back(6);
    tokens.emplace_back("\u2581"), types.push_back(1);
    Metadata keys("tiny", {{"general.architecture", "llama"},
                           {"llama.block_count", layers},
                           {"llama.context_length", context},
                           {"llama.embedding_length", width},
                           {"llama.feed_forward_length", neurons},
                           {"llama.attention.head_count", heads},
                           {"llama.attention.head_count_kv", key_heads},
                           {"llama.attention.layer_norm_rms_epsilon", 1e-5},
                           {"tokenizer.ggml.model", "llama"},
                           {"tokenizer.ggml.tokens", tokens},
                           {"tokenizer.ggml.token_type", types},
                           {"tokenizer.chat_template",
                            "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}"
                            "{% endfor %}{% if add_generation_prompt %}a:{% endif %}"}});
    if (relu) keys.set("pi.activation", "relu");
    return keys;
  }
};

inline fs::path save(const Checkpoint& model, const fs::path& path) {
  OutputFile file(path);
  write_gguf(file, model);
  file.publish();
  if (model.container == Container::powerinfer) write_file(path, read_file(path).replace(0, 4, "PWRI"));
  return path;
}

inline Numbers values_of(const Checkpoint& model, const std::string& name) {
  const StoredTensor& tensor = model.tensors.at(name);
  Eigen::Index rows = 1;
  for (const std::int64_t extent : std::span(tensor.extents).subspan(1)) rows *= extent;
  return decoded(tensor.type, tensor.bytes, rows, tensor.extents[0]);
}

inline void set_values(Checkpoint& model, const std::string& name, const Numbers& values) {
  const auto extents = model.tensors.contains(name) && model.tensors.at(name).extents.size() > 2
                           ? model.tensors.at(name).extents
                       : values.rows() == 1 ? std::vector<std::int64_t>{values.cols()}
                                            : std::vector<std::int64_t>{values.cols(), values.rows()};
  model.add(name, F32::id, extents, encoded(format_of<F32>, values));
}

inline std::vector<Token> some_tokens(int count, std::uint32_t seed = 1) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % 259);
  return tokens;
}

}  // namespace pi::test
