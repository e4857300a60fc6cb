// What comes with PowerInfer's models: the activation folder, and repositories of predictors.
#include "support/models.hpp"
#include "support/pytorch.hpp"

namespace pi::test {
namespace {

// Twelve layers, so that 10 and 11 sort before 2 by name.
struct PowerInferDownload {
  TemporaryFolder folder;
  TinyLlama shape{.predictor = true, .width = 32, .neurons = 64, .layers = 12};
  Checkpoint source = shape.checkpoint();
  fs::path path = save(source, folder / "model.gguf"), predictors = folder / "predictors";

  template <class T>
  void write_counts(int layer, std::uint32_t type, const std::vector<T>& counts) const {
    write_file(folder / fmt::format("activation/activation_{}.pt", layer),
               pytorch_bytes({{"", {type, {std::ssize(counts)}, std::as_bytes(std::span(counts))}}}));
  }

  // In layer N, neuron N is the hottest.
  void write_activations() const {
    for (int layer = 0; layer < shape.layers; ++layer) {
      std::vector<std::int32_t> counts(shape.neurons, 10);
      counts[layer] = 89 + layer;
      layer % 2 == 0 ? write_counts(layer, 26, counts)
                     : write_counts(layer, F32::id, std::vector<float>(counts.begin(), counts.end()));
    }
  }

  // Moves the predictors into a repository, and returns the dense model that is left.
  Checkpoint split_predictors() const {
    Checkpoint dense = source;
    dense.container = Container::gguf;
    dense.metadata.set("pi.activation", "relu");
    for (int layer = 0; layer < shape.layers; ++layer) {
      std::map<std::string, StoredTensor> tensors;
      for (const char* name : {"fc1.weight", "fc2.weight"})
        tensors[name] = dense.tensors.extract(fmt::format("blk.{}.{}", layer, name)).mapped();
      write_file(predictors / fmt::format("model_{}.pt", layer), pytorch_bytes(tensors));
    }
    return dense;
  }

  Checkpoint prepared(const Model& model, const Profile& rates) const {
    OutputFile file(folder / "prepared.gguf");
    write_prepared(file, model, rates);
    return open_checkpoint(folder / "prepared.gguf");
  }
};

TEST_CASE_FIXTURE(PowerInferDownload, "the activation folder is the profile, layer by layer") {
  CHECK(load_llama(open_checkpoint(path)).profile().empty());
  write_activations();
  const Model model = load_llama(open_checkpoint(folder.path()), HottestFirst{0.5});
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::vector<float>& rates = model.profile().at(fmt::format("blk.{}.ffn", layer));
    CHECK(rates[layer] == doctest::Approx((89 + layer) / 100.0));
    CHECK(rates[63] == doctest::Approx(0.1));
  }
  CHECK(model.placement().at("blk.10.ffn").order.front() == 10);

  const Model sorted = load_llama(prepared(model, model.profile()));  // beside the same folder
  CHECK(sorted.profile().at("blk.11.ffn").front() == 1);
  CHECK(error(all_logits(sorted, some_tokens(5), 1), all_logits(load_llama(source), some_tokens(5), 1)) < 1e-3);
}

TEST_CASE_FIXTURE(PowerInferDownload, "an activation folder that does not fit says which file is wrong") {
  const auto load = [&] { return load_llama(open_checkpoint(path)); };
  write_activations();
  write_counts(3, F32::id, std::vector<float>(65));
  CHECK_REFUSED(load(), "activation_3.pt: 65 counts for a layer of 64 neurons");
  write_counts(3, F32::id, std::vector<float>(64, -1));
  CHECK_REFUSED(load(), "activation_3.pt: neuron 0 has the count -1");
  write_file(folder / "activation/activation_3.pt", "version https://git-lfs.github.com/spec/v1\n");
  CHECK_REFUSED(load(), "activation_3.pt: this is a Git LFS pointer");
  fs::remove(folder / "activation/activation_3.pt");
  CHECK_REFUSED(load(), "activation_3.pt: the file is missing");
  write_counts(12, F32::id, std::vector<float>(64));
  CHECK_REFUSED(load(), "activation_12.pt: the model has only 12 layers");
}

TEST_CASE_FIXTURE(PowerInferDownload, "a repository's predictors act as they do in PowerInfer's own file") {
  const Checkpoint dense = split_predictors();
  const auto logits = [](const Model& model) { return all_logits(model, some_tokens(5), 1); };
  const auto with_predictors = [&](std::optional<float> threshold = {}) {
    return load_llama(dense, HottestFirst{}, {.predictors = predictors, .sparse_threshold = threshold});
  };
  const Numbers at_zero = logits(load_llama(source));
  CHECK(error(logits(with_predictors()), at_zero) == 0);

  write_file(predictors / "config.json", R"({"sparse_threshold": -0.5})");
  source.metadata.set("powerinfer.sparse_threshold", -0.5);
  const Numbers lowered = logits(load_llama(source));
  CHECK(error(lowered, at_zero) > 0.05);
  const Model model = with_predictors();
  const std::vector<std::vector<Token>> texts{some_tokens(40)};
  CHECK(error(logits(load_llama(prepared(model, profile(model, texts)))), lowered) < 1e-3);
  CHECK(error(logits(with_predictors(0)), at_zero) == 0);
}

TEST_CASE_FIXTURE(PowerInferDownload, "predictors are refused for a model that they would ruin") {
  const Checkpoint dense = split_predictors();
  const auto load = [&](const char* key = "unused", const nlohmann::json& value = 0) {
    Checkpoint changed = dense;
    changed.metadata.set(key, value);
    return load_llama(changed, HottestFirst{}, {.predictors = predictors});
  };
  CHECK_REFUSED(load("pi.activation", "silu"), "need a ReLU");
  CHECK_REFUSED(load("pi.format_version", 1), "reordered");
  CHECK_REFUSED(load("llama.feed_forward_length", 96), "model_0.pt: fc1 and fc2 have the shapes [32, 32] and [64, 32]");
  write_file(predictors / "model_5.pt", pytorch_bytes({{"fc1.weight", source.tensors.at("blk.0.fc1.weight")}}));
  CHECK_REFUSED(load(), "model_5.pt: a predictor must have");
  fs::remove_all(predictors);
  CHECK_REFUSED(load(), "no such folder");
}

}  // namespace
}  // namespace pi::test
