#include "ops/model/parts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/tensor.hpp"

namespace warpfit::ops::model {
namespace {

/// Makes the projections of one module of a layer.
struct Module {
  const Model& model;
  std::string path;

  [[nodiscard]] Projection operator()(const std::string& name, std::int64_t n, std::int64_t k, bool bias) const {
    const bool is_conv1d = model.lineage == Lineage::gpt2;
    return {.name = name,
            .n = n,
            .k = k,
            .bias = bias,
            .transposed = is_conv1d,
            .storage = is_conv1d ? std::nullopt : model.quantization.storage_of(fmt::format("{}.{}", path, name))};
  }
};

std::vector<Projection> latent_projections(const Model& model, const Module& make) {
  const auto& [q_rank, kv_rank, rotary_size] = *model.latent;
  const std::int64_t queries = model.heads * model.head_size;
  std::vector<Projection> all;
  if (q_rank)
    all = {make("q_a_proj", *q_rank, model.hidden, model.qkv_bias), make("q_b_proj", queries, *q_rank, false)};
  if (!q_rank) all = {make("q_proj", queries, model.hidden, false)};
  all.push_back(make("kv_a_proj_with_mqa", kv_rank + rotary_size, model.hidden, model.qkv_bias));
  all.push_back(make("kv_b_proj", model.heads * (model.head_size - rotary_size + model.value_size), kv_rank, false));
  return all;
}

Mlp gated_mlp(const Model& model, const Module& make, const std::string& prefix, std::int64_t width) {
  return {{make(prefix + "gate_proj", width, model.hidden, model.mlp_bias),
           make(prefix + "up_proj", width, model.hidden, model.mlp_bias)},
          make(prefix + "down_proj", model.hidden, width, model.mlp_bias),
          true};
}

void add_experts(LayerParts& parts, const Model& model, const Module& mlp) {
  const Experts& experts = *model.experts;
  const std::optional<Storage> storage = model.quantization.storage_of(mlp.path + ".experts");
  const auto make = [&](const char* name, std::int64_t n, std::int64_t k) {
    return Projection{name, n, k, experts.clamped, experts.count, experts.clamped && !storage, storage};
  };
  parts.router = {"router", experts.count, model.hidden, experts.clamped};
  parts.experts = {{make("experts.gate_up_proj", 2 * experts.intermediate, model.hidden)},
                   make("experts.down_proj", model.hidden, experts.intermediate),
                   true};
  if (experts.shared > 0) parts.mlp = gated_mlp(model, mlp, "shared_experts.", experts.shared * experts.intermediate);
}

LayerParts llama_parts(const Model& model, std::size_t layer) {
  const Module attention{model, fmt::format("layers.{}.self_attn", layer)};
  const Module mlp{model, fmt::format("layers.{}.mlp", layer)};
  const auto of_heads = [&](const char* name, std::int64_t heads) {
    return attention(name, heads * model.head_size, model.hidden, model.qkv_bias);
  };
  LayerParts parts{.out = attention("o_proj", model.hidden, model.heads * model.value_size, model.out_bias)};
  parts.qkv = model.latent ? latent_projections(model, attention)
                           : std::vector{of_heads("q_proj", model.heads), of_heads("k_proj", model.kv_heads),
                                         of_heads("v_proj", model.kv_heads)};
  if (model.layers[layer].has_experts) {
    add_experts(parts, model, mlp);
  } else {
    parts.mlp = gated_mlp(model, mlp, "", model.intermediate);
  }
  return parts;
}

struct Names {
  std::string layers;
  std::vector<std::string> qkv;
  std::string out, mlp_in, mlp_out;
};

Names names_in(Lineage lineage) {
  if (lineage == Lineage::gpt2) return {"h", {"attn.c_attn"}, "attn.c_proj", "mlp.c_fc", "mlp.c_proj"};
  if (lineage == Lineage::modernbert) return {"layers", {"attn.Wqkv"}, "attn.Wo", "mlp.Wi", "mlp.Wo"};
  if (lineage == Lineage::vit) {
    return {"layers",
            {"attention.q_proj", "attention.k_proj", "attention.v_proj"},
            "attention.o_proj",
            "mlp.fc1",
            "mlp.fc2"};
  }
  return {"encoder.layer",
          {"attention.self.query", "attention.self.key", "attention.self.value"},
          "attention.output.dense",
          "intermediate.dense",
          "output.dense"};
}

/// The parameters of norms, sinks and embeddings.
std::int64_t other_parameters(const Model& model) {
  const auto layers = std::ssize(model.layers);
  const std::int64_t norm = model.hidden * (model.norm_bias ? 2 : 1);
  std::int64_t each = (model.sandwich_norms ? 4 : 2) * norm;
  if (model.qk_norm) each += 2 * model.head_size;
  if (model.sinks) each += model.heads;
  if (model.latent) each += model.latent->q_rank.value_or(0) + model.latent->kv_rank;
  std::int64_t embedded = model.vocabulary + model.token_types;
  if (model.embeds_positions()) embedded += model.first_position + model.positions;
  if (model.lineage == Lineage::vit) embedded += model.patch_values + 2;  // The patches' bias, and the class token.
  // One more norm follows the layers, or in BERT the embeddings. ModernBERT has both, and none before its first layer.
  return (layers * each) + norm + (embedded * model.hidden) + model.vision_parameters;
}

double bytes_in(const Tensor& tensor) {
  return static_cast<double>(rows_of(tensor)) * static_cast<double>(columns_of(tensor) * size_of(tensor.dtype));
}

}  // namespace

Operand Projection::weight(DType dtype) const {
  const auto [rows, columns] = transposed ? std::pair{k, n} : std::pair{n, k};
  const Tensor stored = experts > 0 ? Tensor::contiguous(nullptr, dtype, {experts, rows, columns})
                                    : Tensor::contiguous(nullptr, dtype, {rows, columns});
  if (storage) return storage->like(stored);
  return transposed ? ops::transposed(stored) : stored;
}

LayerParts parts_of(const Model& model, std::size_t layer) {
  if (model.lineage == Lineage::llama) return llama_parts(model, layer);
  const Names names = names_in(model.lineage);
  const Module make{model, fmt::format("{}.{}", names.layers, layer)};
  const std::int64_t width = model.heads * model.head_size;
  const bool gated = model.lineage == Lineage::modernbert;
  LayerParts parts{.out = make(names.out, model.hidden, width, model.out_bias),
                   .mlp = Mlp{{make(names.mlp_in, (gated ? 2 : 1) * model.intermediate, model.hidden, model.mlp_bias)},
                              make(names.mlp_out, model.hidden, model.intermediate, model.mlp_bias),
                              gated}};
  for (const std::string& name : names.qkv) {
    parts.qkv.push_back(make(name, 3 * width / std::ssize(names.qkv), model.hidden, model.qkv_bias));
  }
  return parts;
}

HeadParts head_parts_of(const Model& model) {
  const bool is_bert = model.lineage == Lineage::bert;
  const auto make = [&](const std::string& name, std::int64_t n, bool bias) {
    return Projection{
        .name = name, .n = n, .k = model.hidden, .bias = bias, .storage = model.quantization.storage_of(name)};
  };
  HeadParts parts;
  if (model.head == Head::none ? is_bert || model.lineage == Lineage::vit : is_bert && model.head == Head::classifier) {
    parts.pooler = make("pooler.dense", model.hidden, true);
  }
  if (model.head == Head::none) return parts;
  if (model.lineage == Lineage::modernbert || (is_bert && model.head == Head::lm)) {
    parts.dense = make("head.dense", model.hidden, model.head_bias);
  }
  if (model.head == Head::lm) {
    parts.logits = make("lm_head", model.vocabulary, model.decoder_bias);
    if (model.tied) parts.logits->storage.reset();
  } else {
    parts.logits = make("classifier", model.labels, !model.is_decoder() || model.head != Head::classifier);
  }
  return parts;
}

Weights weights_of(const Model& model, DType dtype) {
  std::int64_t plain = other_parameters(model);
  Weights weights;
  const auto add = [&](const Projection& projection) {
    const std::int64_t rows = std::max<std::int64_t>(projection.experts, 1) * projection.n;
    if (projection.bias) plain += rows;
    (projection.storage ? weights.parameters : plain) += rows * projection.k;
    if (!projection.storage) return;
    const auto quantized = std::get<Quantized>(projection.weight(dtype));
    weights.bytes += bytes_in(quantized.data) + bytes_in(quantized.scales);
  };
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    const LayerParts parts = parts_of(model, layer);
    std::ranges::for_each(parts.qkv, add);
    add(parts.out);
    if (parts.router) add(*parts.router);
    for (const std::optional<Mlp>& mlp : {parts.mlp, parts.experts}) {
      if (mlp) std::ranges::for_each(mlp->in, add);
      if (mlp) add(mlp->out);
    }
  }
  const HeadParts head = head_parts_of(model);
  for (const std::optional<Projection>& projection : {head.pooler, head.dense, head.logits}) {
    if (projection) add(*projection);
  }
  if (head.dense) plain += model.hidden * (model.norm_bias ? 2 : 1);
  if (model.head == Head::lm && model.tied) plain -= model.vocabulary * model.hidden;
  return {weights.parameters + plain, plain, weights.bytes + static_cast<double>(plain) * size_of(dtype)};
}

}  // namespace warpfit::ops::model
