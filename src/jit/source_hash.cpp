#include "jit/source_hash.hpp"

#include <array>
#include <set>

#include "jit/digest.hpp"
#include "jit/embedded.hpp"

namespace warpfit::jit {

std::vector<std::string> includes_of(std::string_view text) {
  constexpr std::string_view kDirective = "#include";
  std::vector<std::string> names;
  for (std::size_t at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective, at + 1)) {
    const std::size_t begin = std::min(text.find_first_not_of(" \t\"<", at + kDirective.size()), text.size());
    names.emplace_back(text.substr(begin, text.find_first_of("\">\n", begin) - begin));
  }
  return names;
}

SourceHasher::SourceHasher(std::span<const Header> headers) {
  for (const auto& [name, text] : headers) {
    headers_[name] = {digest(std::array<std::string_view, 2>{name, text}), includes_of(text)};
  }
}

const SourceHasher& SourceHasher::embedded() {
  static const auto* const hasher = new SourceHasher(embedded_headers());  // Other threads may still call at exit.
  return *hasher;
}

std::string SourceHasher::of_headers(std::span<const std::string> names) const {
  std::set<std::string_view> hashes;
  std::vector<const std::string*> pending;
  for (const std::string& name : names) pending.push_back(&name);
  while (!pending.empty()) {
    const auto found = headers_.find(*pending.back());
    pending.pop_back();
    if (found == headers_.end()) {
      for (const auto& header : headers_) hashes.insert(header.second.hash);
      break;
    }
    if (!hashes.insert(found->second.hash).second) continue;
    for (const std::string& name : found->second.includes) pending.push_back(&name);
  }
  return digest(std::vector(hashes.begin(), hashes.end()));
}

std::string SourceHasher::of(const Source& source) const {
  const std::string headers = of_headers(includes_of(source.text));
  std::vector<std::string_view> parts{source.entry, source.text, headers};
  // A stored image skips the check of these, so they must be the ones that were checked.
  parts.insert(parts.end(), source.instructions.begin(), source.instructions.end());
  return digest(parts);
}

}  // namespace warpfit::jit
