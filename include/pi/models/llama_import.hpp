// Hugging Face's settings and names for Llama and its relatives.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "pi/models/hugging_face.hpp"

namespace pi::detail::inline PI_ISA {

// Mistral's and Bamboo's window holds in every layer. Qwen's files give one that they do not use.
inline void import_window(ConfigImport& settings) {
  const Metadata& config = settings.config();
  if (config.get<std::string>("model_type").starts_with("qwen")) return settings.require("use_sliding_window", false);
  const auto kinds = config.get("layer_types", std::vector<std::string>());
  if (std::ranges::adjacent_find(kinds, std::not_equal_to()) != kinds.end())
    throw Error("{}: 'layer_types' of several kinds are not supported", config.origin());
  const auto type = config.get<std::string>("model_type");
  if ((type == "mistral" || type == "bamboo") && config.contains("sliding_window"))
    settings.take_size("attention.sliding_window", {"sliding_window"});
}

inline void import_llama(Checkpoint& checkpoint) {
  ConfigImport settings(checkpoint, checkpoint.metadata.get<std::string>("model_type"));
  const Metadata& config = settings.config();
  const int heads = settings.take_size("attention.head_count", {"num_attention_heads"});
  const int width = settings.take_size("embedding_length", {"hidden_size"});
  settings.take_size("block_count", {"num_hidden_layers"});
  settings.take_size("feed_forward_length", {"intermediate_size"});
  settings.take_size("context_length", {"max_position_embeddings", "max_sequence_length"}, 2048);
  settings.take_size("attention.head_count_kv", {"num_key_value_heads"}, heads);
  settings.set("attention.layer_norm_rms_epsilon", config.get("rms_norm_eps", 1e-6));
  settings.take_activation("hidden_act", "silu");
  settings.take_rope(settings.take_size("attention.key_length", {"head_dim"}, width / heads));
  import_window(settings);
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
