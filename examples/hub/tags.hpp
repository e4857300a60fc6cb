// The GGUF models of a repository, and the tags, such as Q4_K_M, that tell them apart.
#pragma once

#include <string>
#include <vector>

#include "hub/listing.hpp"

namespace pi::programs::hub {

inline bool in_top_folder(const std::string& file) { return file.find('/') == std::string::npos; }

// A split model is named by its first part.
std::vector<std::string> gguf_models(const Listing& listing);

// `tag` may be empty. Where it leaves a choice, the top folder is preferred; failing that, the error lists the tags.
std::string choose_gguf(const std::vector<std::string>& models, const std::string& tag);

}  // namespace pi::programs::hub
