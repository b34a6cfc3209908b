#include "inspect/ptx.hpp"

#include <algorithm>
#include <charconv>

#include "inspect/stub.hpp"

namespace warpfit::inspecting {
namespace {

/// Words and single marks, without comments and strings.
class Tokens {
 public:
  explicit Tokens(Bytes text) : rest_(text) {
    if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; rest_.starts_with(kByteOrderMark)) {
      rest_.remove_prefix(kByteOrderMark.size());
    }
  }

  /// Empty at the end.
  std::string_view next() {
    skip_blanks();
    std::size_t size = 0;
    while (size < rest_.size() && is_in_word(rest_[size])) ++size;
    const std::string_view token = rest_.substr(0, std::max<std::size_t>(size, 1));
    rest_.remove_prefix(token.size());
    return token;
  }

  /// The same, where the text may not end.
  std::string_view needed() {
    const std::string_view token = next();
    if (token.empty()) throw BadFile("truncated: the PTX ends inside a definition");
    return token;
  }

 private:
  static bool is_in_word(char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
           c == '$' || c == '%';
  }

  void skip_past(std::string_view end, std::size_t from) {
    const std::size_t found = rest_.find(end, from);
    rest_.remove_prefix(found == Bytes::npos ? rest_.size() : found + end.size());
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (static_cast<unsigned char>(rest_.front()) <= ' ') {
        rest_.remove_prefix(1);
      } else if (rest_.starts_with("//")) {
        skip_past("\n", 2);
      } else if (rest_.starts_with("/*")) {
        skip_past("*/", 2);
      } else if (rest_.starts_with('"')) {
        skip_past("\"", 1);
      } else {
        return;
      }
    }
  }

  Bytes rest_;
};

std::optional<std::uint8_t> small_number(std::string_view text) {
  std::uint8_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

std::optional<Version> read_version(Tokens& tokens) {
  if (tokens.next() != ".version") return std::nullopt;
  const std::string_view text = tokens.next();
  const std::size_t dot = text.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const auto major = small_number(text.substr(0, dot));
  const auto minor = small_number(text.substr(dot + 1));
  return major && minor ? std::optional(Version{*major, *minor}) : std::nullopt;
}

/// Reads from after the opening brace to the closing one.
Signs read_body(Tokens& tokens) {
  Signs signs;
  bool chooses = false;
  bool certain_failure = false;
  for (std::size_t depth = 1; depth > 0;) {
    const std::string_view token = tokens.needed();
    if (token == "{") ++depth;
    if (token == "}") --depth;
    const bool asserts = token == "__assertfail";
    const bool traps = token == "trap" || token == "brkpt";
    chooses |= token == "@" || token.starts_with("bra") || token.starts_with("brx");
    certain_failure |= (asserts || traps) && !chooses;
    signs.asserts |= asserts;
    signs.traps |= traps;
    signs.prints |= token == "vprintf";
  }
  signs.unconditional = certain_failure || !chooses;
  return signs;
}

/// Reads from after `.entry` or `.func`. Empty for a declaration.
std::optional<Function> read_function(Tokens& tokens) {
  std::string_view name = tokens.needed();
  if (name == "(") {  // A device function's results come first.
    while (name != ")") name = tokens.needed();
    name = tokens.needed();
  }
  for (std::string_view previous, token = tokens.needed(); token != "{"; previous = token, token = tokens.needed()) {
    if (token == ";" && previous != ".pragma") return std::nullopt;
  }
  return Function{name, read_body(tokens)};
}

/// Reads from after a variable's `=`. Strings are written as lists of numbers.
bool initialiser_has_stub_message(Tokens& tokens) {
  constexpr std::size_t kLongestMessage = 4096;
  std::string text;
  for (std::string_view token = tokens.needed(); token != ";"; token = tokens.needed()) {
    if (text.size() == kLongestMessage) continue;
    if (const auto byte = small_number(token)) text += static_cast<char>(*byte);
  }
  return has_stub_message(text);
}

}  // namespace

bool is_ptx(Bytes text) {
  Tokens tokens(text);
  return read_version(tokens) && tokens.next() == ".target";
}

Image ptx_image(Bytes text) {
  Tokens tokens(text);
  std::optional<hardware::BinaryTarget> target;
  if (read_version(tokens) && tokens.next() == ".target") {
    do {
      target = hardware::parse_binary_target(tokens.next(), hardware::CodeForm::ptx);
    } while (!target && tokens.next() == ",");
  }
  if (!target) throw BadFile("damaged: the PTX names no target");
  return {.target = *target, .stored = text, .size = text.size()};
}

Contents read_ptx(Bytes text) {
  Tokens tokens(text);
  const std::optional<Version> isa = read_version(tokens);
  if (!isa) throw BadFile("damaged: the PTX has no version");
  std::vector<Function> kernels;
  std::vector<Kernel> device_functions;
  bool has_message = false;
  for (std::string_view token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == "=") {
      has_message |= initialiser_has_stub_message(tokens);
    } else if (token == ".entry") {
      if (const auto kernel = read_function(tokens)) kernels.push_back(*kernel);
    } else if (token == ".func") {
      if (const auto function = read_function(tokens)) device_functions.push_back({std::string(function->name)});
    }
  }
  return {hardware::toolkit_of_ptx(*isa), kernels.empty() ? device_functions : mark_stubs(kernels, has_message)};
}

}  // namespace warpfit::inspecting
