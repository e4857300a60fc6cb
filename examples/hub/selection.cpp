// Safetensors with their settings and tokenizer where there are any; otherwise one GGUF file.
#include "hub/selection.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "hub/text.hpp"
#include "pi/io/metadata.hpp"

namespace pi::programs::hub {
namespace {

using Names = std::vector<std::string>;

constexpr const char* shard_index = "model.safetensors.index.json";
constexpr std::array settings_files{"config.json",           "generation_config.json",  "tokenizer.json",
                                    "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                    "spiece.model"};
constexpr std::array older_tokenizer_files{"tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json"};

Names names_ending(const Listing& listing, std::string_view ending) {
  Names names;
  for (const auto& [name, blob] : listing) {
    if (name.ends_with(ending)) names.push_back(name);
  }
  return names;
}

// What sets each file apart: "Q4_0" and "Q8_0" for "model-Q4_0.gguf" and "model-Q8_0.gguf". `files` is sorted.
Names tags_of(Names files) {
  for (std::string& file : files) file.erase(file.rfind('.'));
  const std::string shared(files.front().begin(), std::ranges::mismatch(files.front(), files.back()).in1);
  const std::size_t prefix = shared.find_last_of("-.") + 1;
  for (std::string& file : files) file.erase(0, prefix);
  return files;
}

// Whether `tag` is a whole part of the name: Q4_0 is not one of "Q4_0_4_4.gguf", nor F16 of "BF16.gguf".
bool has_part(const std::string& file, const std::string& tag) {
  const auto parts = [](const std::string& text) {
    std::string dotted = '.' + lower_case(text) + '.';
    std::ranges::replace(dotted, '-', '.');
    return dotted;
  };
  return parts(file).find(parts(tag)) != std::string::npos;
}

std::string choose_gguf(const Listing& listing, const std::string& tag) {
  Names files = names_ending(listing, ".gguf");
  std::erase_if(files, [](const std::string& file) { return has_part(file, "mmproj"); });  // a vision encoder
  if (files.empty() && !tag.empty()) throw Error("a tag chooses a GGUF file, but the repository has none");
  if (files.empty()) throw Error("the repository has neither safetensors with a config.json nor a GGUF file");

  const Names tags = tags_of(files);
  Names matches;
  for (std::size_t at = 0; at < files.size(); ++at) {
    if (!tag.empty() && lower_case(tags[at]) == lower_case(tag)) return files[at];
    if (tag.empty() || has_part(files[at], tag)) matches.push_back(files[at]);
  }
  if (matches.size() == 1) return matches[0];
  if (!matches.empty() && std::ranges::all_of(matches, [](const std::string& file) { return has_part(file, "of"); })) {
    throw Error("{} is one part of a split GGUF, which is not supported", matches[0]);
  }
  throw Error("choose one GGUF file by ending the name with :TAG, where TAG is one of {}", fmt::join(tags, ", "));
}

Names shards_in(const std::filesystem::path& index, const Listing& listing) {
  const Metadata shards = Metadata::read_json(index).section("weight_map");
  if (shards.json().empty()) throw Error("{} names no weights", shard_index);
  Names names{shard_index};
  for (const auto& tensor : shards.json().items()) {
    names.push_back(shards.get<std::string>(tensor.key()));
    if (!listing.contains(names.back())) {
      throw Error("{} names {:?}, which is not in the repository's top folder", shard_index, names.back());
    }
  }
  return names;
}

}  // namespace

Selection select_files(const Listing& listing, const std::string& tag,
                       const std::function<std::filesystem::path(const std::string& file)>& fetch) {
  Names names = names_ending(listing, ".safetensors");
  if (!tag.empty() || names.empty() || !listing.contains("config.json")) {
    const std::string file = choose_gguf(listing, tag);
    return {.files = {{file, listing.at(file)}}, .entry = file};
  }

  if (listing.contains(shard_index)) {
    names = shards_in(fetch(shard_index), listing);
  } else if (listing.contains("model.safetensors")) {
    names = {"model.safetensors"};
  }
  names.insert(names.end(), settings_files.begin(), settings_files.end());
  if (!listing.contains("tokenizer.json")) {
    names.insert(names.end(), older_tokenizer_files.begin(), older_tokenizer_files.end());
  }
  Selection selection;
  for (const std::string& name : names) {
    if (const auto found = listing.find(name); found != listing.end()) selection.files.insert(*found);
  }
  return selection;
}

}  // namespace pi::programs::hub
