// The hub's HTTP interface. The tree listing gives every file's size and hash, so nothing depends on the headers of a
// download, which differ between the hub, its content network and mirrors.
#include "hub/repository.hpp"

#include <utility>

#include "hub/text.hpp"
#include "pi/io/metadata.hpp"

namespace pi::programs::hub {
namespace {

// The server does not have what was asked for, or will not give it.
class Refusal : public Error {
 public:
  using Error::Error;
};

// The target in a Link header such as `<https://...>; rel="next"`; empty on the last page.
std::string next_page(const std::string& links) {
  const std::size_t relation = links.find("rel=\"next\"");
  const std::size_t open = links.rfind('<', relation);
  if (relation == std::string::npos || open == std::string::npos) return "";
  return links.substr(open + 1, links.find('>', open) - open - 1);
}

}  // namespace

Repository::Repository(const Settings& settings, std::string name)
    : endpoint_(settings.endpoint), name_(std::move(name)), has_token_(!settings.token.empty()), http_(settings) {}

std::string Repository::latest_commit() {
  const std::string url = fmt::format("{}/api/models/{}/revision/main", endpoint_, name_);
  auto commit = Metadata(url, detail::parse_json(get_text(url), url)).get<std::string>("sha");
  if (!is_hash(commit, sha1_digits)) throw Error("{}: the commit id is not valid", url);
  return commit;
}

Listing Repository::list(const std::string& commit) {
  try {
    return list_revision(commit);
  } catch (const Refusal&) {
    Listing listing = list_revision("main");
    if (latest_commit() != commit) throw Error("the repository changed while it was being read; try again");
    return listing;
  }
}

Listing Repository::list_revision(const std::string& revision) {
  const std::string first = fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint_, name_, revision);
  Listing listing;
  int pages = 0;
  for (std::string url = first; !url.empty(); url = next_page(http_.header("Link"))) {
    if (++pages > 100) throw Error("{}: the list of files does not end", first);
    const nlohmann::json page = detail::parse_json(get_text(url), first);
    if (!page.is_array()) throw Error("{}: expected a list of files", first);
    for (const nlohmann::json& item : page) {
      const Metadata entry(first, item);
      const auto file = entry.get<std::string>("path");
      if (entry.get<std::string>("type") != "file" || !is_file_path(file)) continue;
      const bool large = entry.contains("lfs");
      const Metadata stored = large ? entry.section("lfs") : entry;
      const Blob blob{stored.get<std::string>("oid"), stored.get<Bytes>("size")};
      if (blob.hash.starts_with('*')) refuse_gated();  // hashes are masked for those who may not download
      if (!is_hash(blob.hash, large ? sha256_digits : sha1_digits) || blob.size < 0 || blob.size > 4096_GiB) {
        throw Error("{}: the hash or size of {} is not valid", first, file);
      }
      listing[file] = blob;
    }
  }
  revision_ = revision;
  return listing;
}

void Repository::read(const std::string& file, Bytes size, const std::function<Bytes()>& received,
                      const Http::Receiver& receive) {
  const std::string url = fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_, revision_, Http::escape(file));
  const auto attempt = [&] {
    if (received() == size) return;
    const int status = http_.get(url, received(), receive);
    if (status == 404) throw Error("{} lists {}, but does not have it", endpoint_, file);
    expect_success(status);
    if (received() < size) throw PassingError("{} sent only part of {}; try again", endpoint_, file);
  };
  http_.persist(attempt, received);
}

std::string Repository::get_text(const std::string& url) {
  std::string text;
  http_.persist([&] {
    text.clear();
    expect_success(http_.get(url, 0, [&](Bytes position, std::string_view piece) {
      if (position > 64_MiB) throw Error("{} sent an answer that does not end", endpoint_);
      text += piece;
    }));
  });
  return text;
}

void Repository::expect_success(int status) const {
  if (status == 200 || status == 206) return;
  const std::string reason = http_.header("X-Error-Code");
  if (reason == "GatedRepo") refuse_gated();
  if (status == 401 && has_token_ && reason != "RepoNotFound") {
    throw Error("{} rejected the access token; check HF_TOKEN, or log in again", endpoint_);
  }
  if (status == 401 || status == 404) {  // the hub does not tell a stranger whether a private repository exists
    throw Refusal("no such file or folder, and no such model at {}; if it is private, set HF_TOKEN", endpoint_);
  }
  if (status == 403) throw Refusal("{} denied access; set HF_TOKEN to a token that may read this model", endpoint_);
  throw Error("{} answered with HTTP status {}", endpoint_, status);
}

void Repository::refuse_gated() const {
  throw Error("the model is gated; accept its terms at {}/{} and set HF_TOKEN to that account's token", endpoint_,
              name_);
}

}  // namespace pi::programs::hub
