// Llama from each kind of file, and the refusal of whatever would be misread.
#include "support/models.hpp"
#include "support/safetensors.hpp"

namespace pi::test {
namespace {

// The tiny model under Hugging Face's names.
struct HuggingFaceLlama {
  Checkpoint model = TinyLlama{.format = format_of<BF16>, .layers = 1}.checkpoint();
  std::map<std::string, StoredTensor> tensors;
  nlohmann::json config{{"model_type", "llama"},  {"hidden_size", 128},       {"intermediate_size", 352},
                        {"num_hidden_layers", 1}, {"num_attention_heads", 4}, {"num_key_value_heads", 2},
                        {"rms_norm_eps", 1e-5},   {"rope_scaling", nullptr}};
  TemporaryFolder folder;

  HuggingFaceLlama() {
    model.metadata.set("pi.rope_style", "neox");
    const std::string layer = "model.layers.0.";
    for (const auto& [ours, theirs] :
         std::map<std::string, std::string>{{"token_embd", "model.embed_tokens"},
                                            {"output", "lm_head"},
                                            {"output_norm", "model.norm"},
                                            {"blk.0.attn_norm", layer + "input_layernorm"},
                                            {"blk.0.ffn_norm", layer + "post_attention_layernorm"},
                                            {"blk.0.attn_q", layer + "self_attn.q_proj"},
                                            {"blk.0.attn_k", layer + "self_attn.k_proj"},
                                            {"blk.0.attn_v", layer + "self_attn.v_proj"},
                                            {"blk.0.attn_output", layer + "self_attn.o_proj"},
                                            {"blk.0.ffn_gate", layer + "mlp.gate_proj"},
                                            {"blk.0.ffn_up", layer + "mlp.up_proj"},
                                            {"blk.0.ffn_down", layer + "mlp.down_proj"}}) {
      tensors[theirs + ".weight"] = model.tensors.at(ours + ".weight");
    }
  }

  Model load() const {
    write_file(folder / "config.json", config.dump());
    write_file(folder / "model.safetensors", safetensors_bytes(tensors));
    return load_llama(open_checkpoint(folder.path()));
  }

  double distance() const {
    return error(all_logits(load(), some_tokens(20)), reference::llama(model, some_tokens(20)).logits);
  }
};

TEST_CASE_FIXTURE(HuggingFaceLlama, "a Hugging Face folder loads") {
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors.at("model.norm.weight");  // old files have these
  CHECK(distance() < 2e-3);
  CHECK_REFUSED(load().tokenizer(), "has no tokenizer");
  config["hidden_act"] = "relu";
  config["rope_scaling"] = {{"type", "linear"}, {"factor", 4}};
  CHECK(distance() > 0.1);
  model.metadata.update(Metadata("", {{"pi.activation", "relu"}, {"llama.rope.scaling.factor", 4}}));
  CHECK(distance() < 2e-3);
}

TEST_CASE_FIXTURE(HuggingFaceLlama, "tied embeddings load under either name") {
  model.tensors.erase("output.weight");
  config["tie_word_embeddings"] = true;
  CHECK(distance() < 2e-3);  // with both, the head is the copy, and is ignored
  tensors.erase("lm_head.weight");
  CHECK(distance() < 2e-3);
  config["tie_word_embeddings"] = false;
  CHECK_REFUSED(load(), "lm_head.weight is missing");
  config["tie_word_embeddings"] = true;
  tensors["lm_head.weight"] = tensors.extract("model.embed_tokens.weight").mapped();
  CHECK(distance() < 2e-3);
}

TEST_CASE_FIXTURE(HuggingFaceLlama, "a config that is not implemented is refused by name") {
  const auto with = [&](const nlohmann::json& change) {
    const nlohmann::json original = config;
    config.update(change);
    std::string refusal = error_of([&] { load(); });
    config = original;
    throw Error("{}", refusal);
  };
  CHECK_REFUSED(with({{"model_type", "mamba"}}), "mamba");
  CHECK_REFUSED(with({{"hidden_act", "gelu_fast"}}), "gelu_fast");
  CHECK_REFUSED(with({{"rope_scaling", {{"rope_type", "longrope"}}}}), "longrope");
  CHECK_REFUSED(with({{"rope_parameters", {{"rope_type", "dynamic"}}}}), "dynamic");
  CHECK_REFUSED(with({{"partial_rotary_factor", 0.5}}), "partial_rotary_factor");
  CHECK_REFUSED(with({{"quantization_config", {{"quant_method", "awq"}}}}), "awq");
  CHECK_REFUSED(with({{"num_attention_heads", 0}}), "num_attention_heads");
  CHECK_REFUSED(with({{"num_key_value_heads", 3}}), "cannot share");
  CHECK_REFUSED(with({{"intermediate_size", 320}}),
                "has the shape [352, 128], and the model's settings need [320, 128]");
  CHECK_REFUSED(with({{"num_hidden_layers", 2}}), "\"blk.1.attn_norm.weight\" is missing");
  CHECK_REFUSED(with({{"rope_theta", -1}}), "RoPE base");
}

TEST_CASE("a GGUF's RoPE divisors are applied") {
  Checkpoint checkpoint = TinyLlama{}.checkpoint();
  const auto tokens = some_tokens(20);
  const Numbers unscaled = reference::llama(checkpoint, tokens).logits;
  set_values(checkpoint, "rope_freqs.weight", random_numbers(1, 16, 1).array() + 4);
  const Numbers actual = all_logits(load_llama(checkpoint), tokens);
  CHECK(error(actual, reference::llama(checkpoint, tokens).logits) < 2e-3);
  CHECK(error(actual, unscaled) > 0.1);
}

TEST_CASE("a GGUF that would be misread is refused by name") {
  const auto with = [](const std::function<void(Checkpoint&)>& change, const LoadOptions& options = {}) {
    Checkpoint checkpoint = TinyLlama{.width = 256, .layers = 1}.checkpoint();
    change(checkpoint);
    load_llama(checkpoint, HottestFirst{}, options);
  };
  const auto setting = [&](const std::string& key, const nlohmann::json& value) {
    with([&](Checkpoint& model) { model.metadata.set(key, value); });
  };
  CHECK_REFUSED(with([](Checkpoint& model) { set_values(model, "blk.0.ffn_up.bias", random_numbers(1, 352, 1)); }),
                "reads the tensor \"blk.0.ffn_up.bias\"");
  CHECK_REFUSED(with([](Checkpoint& model) { model.tensors.at("blk.0.attn_q.weight").type = 16; }), "IQ2_XXS");
  CHECK_REFUSED(with([](Checkpoint& model) { model.tensors.at("output_norm.weight").type = 99; }), "number 99");
  CHECK_REFUSED(with([](Checkpoint& model) { model.container = Container::powerinfer; }), "fc1");
  const auto damage = [](Checkpoint& model) {
    set_values(model, "blk.0.attn_q.weight", Numbers::Constant(256, 256, std::nan("")));
  };
  CHECK_REFUSED(with(damage, {.quant = format_of<Q4_0>}), "\"blk.0.attn_q.weight\" has values that Q4_0 cannot hold");
  CHECK_REFUSED(setting("llama.rope.scaling.type", "longrope"), "longrope");
  CHECK_REFUSED(setting("llama.expert_count", 8), "mixture of experts");
  CHECK_REFUSED(setting("llama.rope.dimension_count", 32), "only 32");
  CHECK_REFUSED(setting("llama.block_count", -1), "llama.block_count");
  CHECK_REFUSED(setting("pi.format_version", 2), "prepared in format 2");
  CHECK_REFUSED(setting("split.count", 3), "split over several files");
  CHECK_REFUSED(setting("tokenizer.ggml.model", "rwkv"), "rwkv");
}

TEST_CASE("the context defaults to the trained length, up to 8192") {
  CHECK(load_llama(TinyLlama{.context = 131072}.checkpoint()).context() == 8192);
  CHECK(load_llama(TinyLlama{}.checkpoint()).context() == 128);
  CHECK(load_llama(TinyLlama{}.checkpoint(), HottestFirst{}, {.context = 300}).notices().at(0) ==
        "the model was trained for only 128 positions");
  CHECK_REFUSED(load_llama(TinyLlama{}.checkpoint(), HottestFirst{}, {.context = -1}), "cannot hold");
}

TEST_CASE("a host part larger than free memory gets a warning with the figures") {
  CHECK(detail::host_memory_notice(40_GiB, 30_GiB).value_or("").find("40.00 GiB, and only 30.00 GiB") !=
        std::string::npos);
  CHECK_FALSE(detail::host_memory_notice(20_GiB, 30_GiB));
  CHECK(available_host_memory() > 1_MiB);
}

}  // namespace
}  // namespace pi::test
