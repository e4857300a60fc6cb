// The page that shows what preparing a model found, and what it will gain.
#pragma once

#include <filesystem>
#include <string>

#include "pi/io/output_file.hpp"
#include "pi/runtime/model.hpp"

namespace pi::programs {

// One HTML document, with no scripts and no outside assets. Throws if the model has no profile.
std::string render_report(const Model& prepared);
std::string render_report(const Metadata& keys, const Profile& profile, const Costs& costs);

// Demands a name that ends in .html, so that a slip cannot replace a model or a text.
std::filesystem::path report_path(const std::string& name);
void publish_report(OutputFile& file, const Model& prepared);

}  // namespace pi::programs
