#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "cli/size_option.hpp"
#include "ops/linear/describe.hpp"
#include "ops/model/steps.hpp"

namespace warpfit::cli {

/// --model and the options that go with it.
class ModelOptions {
 public:
  /// The lists take several values if `several`.
  void add_to(CLI::App& command, bool several) {
    const auto add_text = [&](const std::string& name, std::optional<std::string>& value, const std::string& meaning) {
      return command.add_option(name, meaning)->each([&value](const std::string& text) { value = text; });
    };
    CLI::Option* model = add_text("--model", path_, "A Hugging Face config, or its folder")->type_name("config.json");
    const auto add_list = [&](const std::string& name, std::vector<std::string>& values, const std::string& kind,
                              const std::string& meaning) {
      CLI::Option* option = command.add_option(name, meaning)->needs(model)->type_name(several ? kind + ",.." : kind);
      option->each([&values, name](const std::string& text) {
        if (!values.empty()) check_not_thousands(text, name);
        values.push_back(text);
      });
      if (several) option->delimiter(',')->take_all();
    };
    add_list("--batch", batches_, "SIZE", "Sequences; the default is 1");
    add_list("--seq", lengths_, "SIZE", "Tokens of a sequence; the default is 512");
    add_list("--step", passes_, "NAME", "forward (the default), prefill, decode or train");
    add_text("--dtype", dtype_, "bf16, fp16 or fp32; the default is the config's")->needs(model)->type_name("NAME");
    add_text("--format", overrides_.format,
             "Of the weights: none, fp8, mxfp8, mxfp4 or nvfp4; the default is the config's")
        ->needs(model)
        ->type_name("NAME");
    add_text("--head", overrides_.head, "none, lm, classifier or token-classifier; the default is the config's")
        ->needs(model)
        ->type_name("NAME");
  }

  [[nodiscard]] bool given() const { return path_.has_value(); }
  [[nodiscard]] ops::model::Model model() const { return ops::model::read_model(path_.value_or(""), overrides_); }

  /// Every combination of the lists' values.
  [[nodiscard]] std::vector<ops::model::Asked> uses() const {
    constexpr std::int64_t kMostUses = 4096;
    const auto or_default = [](const std::vector<std::string>& values) {
      using Values = std::vector<std::optional<std::string>>;
      return values.empty() ? Values(1) : Values(values.begin(), values.end());
    };
    const auto size = [](const std::optional<std::string>& text, std::string_view name) {
      return text ? std::optional{size_from(*text, name)} : std::nullopt;
    };
    std::vector<ops::model::Asked> all;
    for (const auto& pass : or_default(passes_)) {
      for (const auto& batch : or_default(batches_)) {
        for (const auto& seq : or_default(lengths_))
          all.push_back({size(batch, "batch"), size(seq, "seq"), dtype_, pass});
        ops::check_size("the number of combinations of batch, seq and step", std::ssize(all), kMostUses);
      }
    }
    return all;
  }

  void add_jobs(std::vector<ops::Job>& jobs) const {
    if (!given()) return;
    const ops::model::Model read = model();
    for (const ops::model::Asked& asked : uses()) {
      std::ranges::move(jobs_of(read, use_of(read, asked)), std::back_inserter(jobs));
    }
  }

 private:
  std::optional<std::string> path_;
  std::optional<std::string> dtype_;
  ops::model::Overrides overrides_;
  std::vector<std::string> batches_;
  std::vector<std::string> lengths_;
  std::vector<std::string> passes_;
};

}  // namespace warpfit::cli
