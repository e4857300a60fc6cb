// Turns a Hugging Face checkpoint's settings and names into GGUF's, which are what the layers read.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "pi/io/checkpoint.hpp"
#include "pi/nn/rope.hpp"

namespace pi::inline PI_ISA {

// Pairs of a name in the checkpoint and the name for it here.
using Renaming = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Replaces the first occurrence of each part, in turn, in every tensor's name.
inline void rename_tensors(Checkpoint& checkpoint, Renaming parts) {
  std::map<std::string, StoredTensor> renamed;
  for (auto& [original, tensor] : checkpoint.tensors) {
    std::string name = original;
    for (const auto& [from, to] : parts) {
      if (const auto at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
    }
    if (!renamed.emplace(name, std::move(tensor)).second) {
      throw Error("{}: two tensors stand for {:?}", checkpoint.path.string(), name);
    }
  }
  checkpoint.tensors = std::move(renamed);
}

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

// Older files have "rope_theta" and "rope_scaling"; newer ones have both in "rope_parameters".
inline void import_rope(Checkpoint& checkpoint, const Metadata& config, const std::string& prefix, int head_size) {
  const Metadata rope = config.section(config.contains("rope_parameters") ? "rope_parameters" : "rope_scaling");
  const auto base = rope.get("rope_theta", config.get("rope_theta", 10000.0));
  const auto type = rope.get("rope_type", rope.get("type", std::string("default")));
  const auto rotated = rope.get("partial_rotary_factor", config.get("partial_rotary_factor", 1.0));
  if (rotated != 1) throw Error("{}: a partial_rotary_factor of {} is not supported", config.origin(), rotated);
  checkpoint.metadata.set("pi.rope_style", "neox");
  checkpoint.metadata.set(prefix + "rope.freq_base", base);
  if (type == "llama3") {
    checkpoint.add("rope_freqs.weight", F32::id, {head_size / 2}, llama3_rope_divisors(rope, base, head_size));
  } else if (type != "default") {
    checkpoint.metadata.set(prefix + "rope.scaling.type", type);
    if (type == "linear") checkpoint.metadata.set(prefix + "rope.scaling.factor", rope.get<double>("factor"));
  }
  std::erase_if(checkpoint.tensors, [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
}

// Leaves one table where the config ties the two, and demands both where it does not.
inline void import_tied_head(Checkpoint& checkpoint, bool tied) {
  auto& tensors = checkpoint.tensors;
  if (tied && tensors.contains("token_embd.weight")) tensors.erase("output.weight");
  if (!tied && tensors.contains("token_embd.weight") != tensors.contains("output.weight")) {
    throw Error("{}: {} is missing, and config.json does not set tie_word_embeddings", checkpoint.path.string(),
                tensors.contains("output.weight") ? "the embedding table" : "lm_head.weight");
  }
}

inline void import_llama(Checkpoint& checkpoint) {
  const Metadata config = std::exchange(checkpoint.metadata, Metadata(checkpoint.metadata.origin()));
  const auto size = [&](const std::string& key, int most = 1 << 24) {
    const int value = config.get<int>(key);
    if (value < 1 || value > most) throw Error("{}: '{}' cannot be {}", config.origin(), key, value);
    return value;
  };
  Metadata& keys = checkpoint.metadata;
  keys.set("general.architecture", config.get<std::string>("model_type"));
  const std::string prefix = config.get<std::string>("model_type") + ".";
  const int heads = size("num_attention_heads");
  const int head_size = config.contains("head_dim") ? size("head_dim", 4096) : size("hidden_size") / heads;
  keys.set(prefix + "block_count", size("num_hidden_layers"));
  keys.set(prefix + "embedding_length", size("hidden_size"));
  keys.set(prefix + "feed_forward_length", size("intermediate_size"));
  keys.set(prefix + "context_length", config.get("max_position_embeddings", 2048));
  keys.set(prefix + "attention.head_count", heads);
  keys.set(prefix + "attention.head_count_kv", config.get("num_key_value_heads", heads));
  keys.set(prefix + "attention.key_length", head_size);
  keys.set(prefix + "attention.layer_norm_rms_epsilon", config.get("rms_norm_eps", 1e-6));
  keys.set("pi.activation", config.get("hidden_act", std::string("silu")));
  if (config.contains("hidden_act_param")) keys.set("pi.activation_threshold", config.get<double>("hidden_act_param"));
  import_rope(checkpoint, config, prefix, head_size);
  rename_tensors(checkpoint, {{"model.norm", "output_norm"},
                              {"model.", ""},
                              {"embed_tokens", "token_embd"},
                              {"lm_head", "output"},
                              {"layers.", "blk."},
                              {"input_layernorm", "attn_norm"},
                              {"post_attention_layernorm", "ffn_norm"},
                              {"self_attn.o_proj", "attn_output"},
                              {"self_attn.", "attn_"},
                              {"mlp.", "ffn_"},
                              {"_proj", ""}});
  import_tied_head(checkpoint, config.get("tie_word_embeddings", false));
}

}  // namespace pi::detail::inline PI_ISA
