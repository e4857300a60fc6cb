// Every change is a rename or a new link, in an order that leaves the cache truthful wherever the process is killed.
#include "hub/cache.hpp"

#include <algorithm>
#include <fstream>
#include <tuple>

#include "hub/blob.hpp"
#include "hub/text.hpp"
#include "pi/io/metadata.hpp"

namespace pi::programs::hub {

namespace fs = std::filesystem;

bool holds(const fs::path& path, const Blob& blob) {
  std::error_code missing;
  return std::cmp_equal(fs::file_size(path, missing), blob.size);
}

Cache::Cache(const fs::path& root, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::optional<std::string> Cache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs/main") >> commit;
  return is_hash(commit, sha1_digits) ? std::optional(commit) : std::nullopt;
}

std::vector<std::string> Cache::commits() const {
  std::vector<std::string> found;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder_ / "snapshots", missing)) {
    if (entry.is_directory()) found.push_back(entry.path().filename());
  }
  std::ranges::sort(found, std::greater{}, [&, main = main_commit()](const std::string& commit) {
    return std::tuple(commit == main, fs::last_write_time(snapshot(commit)));
  });
  return found;
}

std::optional<Listing> Cache::recorded_listing(const std::string& commit) const {
  try {
    const Metadata record = Metadata::read_json(folder_ / ".pi" / commit);
    Listing listing;
    for (const auto& file : record.json().items()) listing[file.key()].size = record.get<Bytes>(file.key());
    return listing;
  } catch (const Error&) {
    return std::nullopt;  // missing or damaged: the hub is asked again
  }
}

Listing Cache::snapshot_contents(const std::string& commit) const {
  Listing listing;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot(commit))) {
    const std::string name = entry.path().lexically_relative(snapshot(commit));
    if (entry.is_regular_file() && is_file_path(name)) listing[name].size = static_cast<Bytes>(entry.file_size());
  }
  return listing;
}

void Cache::publish(const std::string& commit, const Listing& listing, const Listing& files) const {
  const File turn = lock_file(lock("pi"), [] {});
  nlohmann::json sizes = nlohmann::json::object();
  for (const auto& [name, stored] : listing) sizes[name] = stored.size;
  replace(folder_ / ".pi" / commit, sizes.dump());

  // A new snapshot appears whole. One that is already there can only be added to, and its listing now says what it
  // lacks.
  const fs::path target = snapshot(commit);
  const fs::path staged = folder_ / ".pi/staged";
  fs::remove_all(staged);
  fs::create_directories(staged);
  std::vector<fs::path> links;
  for (const auto& [name, stored] : files) {
    if (holds(target / name, stored)) continue;
    const fs::path& link = links.emplace_back(name);
    fs::create_directories(staged / link.parent_path());
    fs::create_symlink(blob(stored).lexically_relative((target / link).parent_path()), staged / link);
  }
  fs::create_directories(target.parent_path());
  if (fs::exists(target)) {
    for (const fs::path& link : links) {
      fs::create_directories(target / link.parent_path());
      fs::rename(staged / link, target / link);
    }
    fs::remove_all(staged);
  } else {
    fs::rename(staged, target);
  }
  replace(folder_ / "refs/main", commit);
}

void Cache::replace(const fs::path& path, const std::string& text) const {
  const fs::path draft = folder_ / ".pi/draft";
  fs::create_directories(draft.parent_path());
  fs::create_directories(path.parent_path());
  std::ofstream file(draft);
  file << text;
  file.close();
  if (!file) throw Error("cannot write {}: {}", draft.string(), detail::system_message());
  fs::rename(draft, path);
}

}  // namespace pi::programs::hub
