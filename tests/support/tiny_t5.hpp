// A synthetic T5 with random weights, as a Hugging Face folder, and its equations in double precision.
#pragma once

#include <string>
#include <vector>

#include "support/reference.hpp"
#include "support/safetensors.hpp"

namespace pi::test {

class TinyT5 {
 public:
  static constexpr int width = 96, heads = 2, head_size = 32, neurons = 256, vocabulary = 40, buckets = 8, reach = 12;
  static constexpr int encoder_layers = 2, decoder_layers = 3;

  nlohmann::json config{{"model_type", "t5"},
                        {"d_model", width},
                        {"d_kv", head_size},
                        {"d_ff", neurons},
                        {"num_heads", heads},
                        {"num_layers", encoder_layers},
                        {"num_decoder_layers", decoder_layers},
                        {"n_positions", 64},
                        {"relative_attention_num_buckets", buckets},
                        {"relative_attention_max_distance", reach}};

  TinyT5() {
    add("shared", vocabulary, width, 1);
    add_side("encoder", encoder_layers, {"SelfAttention"});
    add_side("decoder", decoder_layers, {"SelfAttention", "EncDecAttention"});
  }

  fs::path save(const fs::path& folder) const {
    write_file(folder / "config.json", config.dump());
    write_file(folder / "model.safetensors", safetensors_bytes(weights_.tensors));
    write_file(folder / "spiece.model", alphabet());
    return folder;
  }

  // After each of the decoder's tokens.
  Numbers logits(const std::vector<Token>& input, const std::vector<Token>& decoded) const {
    const Numbers encoded = side("encoder", encoder_layers, input, {});
    return reference::product(side("decoder", decoder_layers, decoded, encoded) / std::sqrt(width), weight("shared"));
  }

 private:
  // A SentencePiece model, in protobuf's wire format, with a piece for each small letter.
  static std::string alphabet() {
    std::string model;
    const auto add_piece = [&](const std::string& text, char type) {
      const auto size = static_cast<char>(text.size());
      model += std::string{'\x0A', static_cast<char>(size + 4), '\x0A', size} + text + std::string{'\x18', type};
    };
    add_piece("<pad>", 3), add_piece("</s>", 3), add_piece("<unk>", 2), add_piece("\u2581", 1);
    for (char letter = 'a'; letter <= 'z'; ++letter) add_piece({letter}, 1);
    return model;
  }

  static std::string layer_name(const std::string& side, int block, std::size_t layer) {
    return fmt::format("{}.block.{}.layer.{}.", side, block, layer);
  }

  void add(const std::string& name, int rows, int columns, double deviation, double mean = 0) {
    set_values(weights_, name + ".weight", random_numbers(rows, columns, ++seed_, deviation).array() + mean);
  }

  void add_side(const std::string& side, int blocks, const std::vector<std::string>& attentions) {
    constexpr int inner = heads * head_size;
    add(layer_name(side, 0, 0) + "SelfAttention.relative_attention_bias", buckets, heads, 2);
    add(side + ".final_layer_norm", 1, width, 1);  // of either sign, or the tied head would echo its input
    for (int block = 0; block < blocks; ++block) {
      for (std::size_t layer = 0; layer <= attentions.size(); ++layer) {
        const std::string in = layer_name(side, block, layer);
        add(in + "layer_norm", 1, width, 0.2, 1);
        if (layer == attentions.size()) {
          add(in + "DenseReluDense.wi", neurons, width, 0.1), add(in + "DenseReluDense.wo", width, neurons, 0.3);
        } else {
          const std::string own = in + attentions[layer];
          add(own + ".q", inner, width, 0.03), add(own + ".k", inner, width, 0.1);
          add(own + ".v", inner, width, 0.1), add(own + ".o", width, inner, 0.3);
        }
      }
    }
  }

  Numbers weight(const std::string& name) const { return values_of(weights_, name + ".weight"); }

  // With 8 buckets that reach 12, these are the distances at which one bucket gives way to the next.
  static int bucket(int distance, bool encoder) {
    const std::vector<int> starts = encoder ? std::vector{1, 2, 5} : std::vector{1, 2, 3, 4, 6, 7, 10};
    const auto passed = std::ranges::upper_bound(starts, std::abs(distance)) - starts.begin();
    return static_cast<int>(passed) + (distance > 0 ? buckets / 2 : 0);
  }

  Numbers side(const std::string& name, int blocks, const std::vector<Token>& tokens, const Numbers& encoded) const {
    using reference::product;
    const bool encoder = name == "encoder";
    const Numbers learned = weight(layer_name(name, 0, 0) + "SelfAttention.relative_attention_bias");
    const auto own_bias = [&](int head, int query, int key) {
      return !encoder && key > query ? reference::unseen : learned(bucket(key - query, encoder), head);
    };
    Numbers x = weight("shared")(tokens, Eigen::all);
    const auto normed = [&](const std::string& in) { return reference::rms_norm(x, weight(in + "layer_norm"), 1e-6); };
    const auto attend = [&](const std::string& in, const Numbers& h, const Numbers& source,
                            const reference::Bias& bias) {
      x += product(reference::attention(product(h, weight(in + "q")), product(source, weight(in + "k")),
                                        product(source, weight(in + "v")), head_size, 1, bias),
                   weight(in + "o"));
    };
    for (int block = 0; block < blocks; ++block) {
      std::string in = layer_name(name, block, 0);
      attend(in + "SelfAttention.", normed(in), normed(in), own_bias);
      in = layer_name(name, block, 1);
      if (!encoder) attend(in + "EncDecAttention.", normed(in), encoded, [](int, int, int) { return 0.0; });
      in = layer_name(name, block, encoder ? 1 : 2);
      const Numbers values = reference::activated(product(normed(in), weight(in + "DenseReluDense.wi")), true);
      x += product(values, weight(in + "DenseReluDense.wo"));
    }
    return normed(name + ".final_");
  }

  Checkpoint weights_;
  std::uint32_t seed_ = 0;
};

}  // namespace pi::test
