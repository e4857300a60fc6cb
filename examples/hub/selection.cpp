// In order of preference: safetensors, a GGUF model, PyTorch's archives, or PowerInfer's predictors.
#include "hub/selection.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "hub/tags.hpp"
#include "pi/io/metadata.hpp"
#include "pi/io/part_name.hpp"

namespace pi::programs::hub {
namespace {

using Names = std::vector<std::string>;

constexpr std::array settings_files{"config.json",           "generation_config.json",  "tokenizer.json",
                                    "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                    "spiece.model"};
constexpr std::array older_tokenizer_files{"tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json"};

Names names_like(const Listing& listing, std::string_view start, std::string_view ending) {
  Names names;
  for (const auto& [name, blob] : listing) {
    if (name.starts_with(start) && name.ends_with(ending)) names.push_back(name);
  }
  return names;
}

Selection selection_of(const Listing& listing, const Names& names, const std::string& entry = "") {
  Selection selection{.entry = entry};
  for (const std::string& name : names) {
    if (const auto found = listing.find(name); found != listing.end()) selection.files.insert(*found);
  }
  return selection;
}

Names shards_in(const std::string& shard_index, const std::filesystem::path& index, const Listing& listing) {
  const Metadata shards = Metadata::read_json(index).section("weight_map");
  if (shards.json().empty()) throw Error("{} names no weights", shard_index);
  Names names{shard_index};
  for (const auto& tensor : shards.json().items()) {
    names.push_back(shards.get<std::string>(tensor.key()));
    if (!listing.contains(names.back())) {
      throw Error("{} names {:?}, which is not in the repository", shard_index, names.back());
    }
  }
  return names;
}

using Fetch = std::function<std::filesystem::path(const std::string& file)>;

// `whole` is the name that the weights have when they are one file, and `names` stand in if it is missing.
Selection select_folder(const Listing& listing, const std::string& whole, Names names, const Fetch& fetch) {
  if (const std::string index = whole + ".index.json"; listing.contains(index)) {
    names = shards_in(index, fetch(index), listing);
  } else if (listing.contains(whole)) {
    names = {whole};
  }
  names.insert(names.end(), settings_files.begin(), settings_files.end());
  if (!listing.contains("tokenizer.json")) {
    names.insert(names.end(), older_tokenizer_files.begin(), older_tokenizer_files.end());
  }
  return selection_of(listing, names);
}

Selection select_gguf(const Listing& listing, const std::string& file) {
  Names names = in_top_folder(file) ? names_like(listing, "activation/activation_", ".pt") : Names();
  const auto split = detail::parse_part_name(file);
  if (!split) names.push_back(file);
  for (int part = 1; split && part <= split->count; ++part) {
    names.push_back(split->file(part));
    if (!listing.contains(names.back())) throw Error("{} is missing from the repository", names.back());
  }
  return selection_of(listing, names, file);
}

}  // namespace

Selection select_files(const Listing& listing, const std::string& tag, const Fetch& fetch) {
  const Names models = gguf_models(listing);
  if (tag.empty()) {
    Names safetensors = names_like(listing, "", ".safetensors");
    std::erase_if(safetensors, std::not_fn(in_top_folder));
    const bool configured = listing.contains("config.json");
    if (configured && !safetensors.empty()) return select_folder(listing, "model.safetensors", safetensors, fetch);
    const bool has_archive = listing.contains("pytorch_model.bin") || listing.contains("pytorch_model.bin.index.json");
    if (configured && has_archive && std::ranges::none_of(models, in_top_folder))
      return select_folder(listing, "pytorch_model.bin", {}, fetch);
    if (models.empty() && listing.contains("model_0.pt")) {
      Names names = names_like(listing, "model_", ".pt");
      names.emplace_back("config.json");
      return selection_of(listing, names);
    }
  }
  if (!models.empty()) return select_gguf(listing, choose_gguf(models, tag));
  if (!tag.empty()) throw Error("a tag chooses a GGUF file, but the repository has none");
  throw Error("the repository has neither safetensors or pytorch_model.bin with a config.json, nor a GGUF file");
}

}  // namespace pi::programs::hub
