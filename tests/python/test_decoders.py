"""Accelerated decoders against stock transformers. WARPFIT_AS runs them as another GPU."""

import copy
from functools import wraps
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    DynamicCache,
    GenerationConfig,
    StaticCache,
)

import warpfit
from decoders import OPTIONS, assert_same, calls, padded, pair, skipped, stock_decoder, tokens, watching

every_kind = pytest.mark.parametrize("kind", OPTIONS)


@every_kind
@pytest.mark.parametrize("side", ["left", "right"])
@torch.no_grad()
def test_padded_batches_match_and_every_call_is_ours(kind, side, device):
    stock, model = pair(kind, device)
    batch = padded(tokens(device), side)
    real = batch["attention_mask"].bool()
    assert_same(model(**batch).logits[real], stock(**batch).logits[real])
    has_experts = kind in ("qwen3_moe", "gpt_oss")
    assert calls("attention") == 2
    assert calls("linear") == 2 * (3 if has_experts else 4) + 1  # q, k and v are one, and so are gate and up.
    assert calls("grouped_linear") == (4 if has_experts else 0)
    assert calls("rotary") == 2
    assert not skipped()
    assert "simt" not in {entry.family for entry in warpfit.report().entries}


@every_kind
def test_packed_sequences_match_forward_and_backward(kind, device):
    stock, model = pair(kind, device)
    ids = tokens(device, 2)
    positions = torch.stack([torch.cat([torch.arange(n) for n in row]) for row in ((9, 1, 9), (2, 17))]).to(device)
    results = [each.train()(ids, position_ids=positions, labels=ids, use_cache=False) for each in (model, stock)]
    assert_same(results[0].logits, results[1].logits)
    for result in results:
        (result.loss * 64).backward()
    for (name, ours), theirs in zip(model.named_parameters(), stock.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= (1e-3 if device == "cpu" else 0.1) * theirs.grad.norm(), name
    assert calls("attention_backward") == 2


@pytest.mark.parametrize("given", ["labels", "num_items_in_batch", "shift_labels", "ignore_index"])
def test_the_loss_is_that_of_transformers_by_another_route(given, device):
    stock, model = pair("llama", device)
    ids = tokens(device)
    labels = ids.masked_fill(ids < 20, -100)
    options = {"labels": labels} | {
        "num_items_in_batch": {"num_items_in_batch": torch.tensor(7)},
        "shift_labels": {"shift_labels": labels},
        "ignore_index": {"labels": ids, "ignore_index": int(ids[0, 3])},
    }.get(given, {})
    result = model(ids, **options)
    expected = stock.loss_function(result.logits, vocab_size=stock.config.vocab_size, **options)
    torch.testing.assert_close(result.loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, result.logits)[0] for loss in (result.loss, expected)))
    assert "Nll" in expected.grad_fn.name() + str(expected.grad_fn.next_functions)
    assert "Nll" not in result.loss.grad_fn.name() + str(result.loss.grad_fn.next_functions)


@torch.no_grad()
def test_sequences_packed_by_offsets_do_not_see_each_other(device):
    stock, model = pair("gemma2", device)
    ids, offsets = tokens(device, 1), torch.tensor([0, 11, 19], dtype=torch.int32, device=device)
    positions = torch.cat([torch.arange(11), torch.arange(8)])[None].to(device)
    packing = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "max_length_q": 11, "max_length_k": 11}
    expected = torch.cat([stock(part).logits for part in ids.split([11, 8], 1)], 1)
    for use_cache in (False, True):
        assert_same(model(ids, position_ids=positions, use_cache=use_cache, **packing).logits, expected)


def run_in_steps(model, ids, mask, steps, static):
    cache = StaticCache(model.config, 32) if static else DynamicCache(config=model.config)
    logits, end = [], 0
    for step in steps:
        end += step
        seen = None if mask is None else mask[:, :end]
        logits.append(model(ids[:, end - step : end], attention_mask=seen, past_key_values=cache).logits)
    return torch.cat(logits, 1)


@every_kind
@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("side", [None, "left"])
@torch.no_grad()
def test_caches_match_past_the_window(kind, static, side, device):
    stock, model = pair(kind, device)
    ids = tokens(device, 2, 13)
    mask = side and padded(ids, side)["attention_mask"]
    real = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask.bool()
    logits = run_in_steps(model, ids, mask, (3, 1, 4, 1, 1, 3), static)
    assert_same(logits[real], stock(ids, attention_mask=mask).logits[real])
    assert calls("attention") == 12


@settings(max_examples=15)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.booleans(), st.randoms())
@torch.no_grad()
def test_any_mask_in_any_steps_matches(steps, static, random):
    stock, model = pair("gemma2", "cpu")
    ids = tokens("cpu", 2, sum(steps))
    mask = torch.tensor([[1] + [int(random.random() < 0.7) for _ in ids[0, 1:]] for _ in ids])
    logits = run_in_steps(model, ids, mask, steps, static)
    assert_same(logits[mask.bool()], stock(ids, attention_mask=mask).logits[mask.bool()])


@every_kind
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_follows_the_stock_model(kind, cache, device):
    stock, model = pair(kind, device)
    batch = padded(tokens(device, 3, 9), "left")
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    made = model.generate(**batch, cache_implementation=cache, **options)
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, 4), value=1)
    with torch.no_grad():
        expected = stock(made.sequences, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    assert_same(torch.stack(made.logits, 1).to(model.dtype), expected[:, 8:-1])


def test_continuous_batching_gives_the_same_tokens():
    stock, model = pair("gemma2", "cpu")
    prompts = [row[:length] for row, length in zip(tokens("cpu").tolist(), (4, 9, 2), strict=True)]
    batching = ContinuousBatchingConfig(num_blocks=16, block_size=16, max_batch_tokens=32)
    generation = GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1)
    try:
        made = model.generate_batch(prompts, generation, continuous_batching_config=batching, progress_bar=False)
    except ValueError as error:
        if "warpfit is not supported for continuous batching" not in str(error):
            raise
        pytest.skip("this transformers batches only with its own attention")
    expected = [stock.generate(torch.tensor([each]), max_new_tokens=4)[0, -4:].tolist() for each in prompts]
    assert [each.generated_tokens for each in made.values()] == expected
    assert calls("attention")


@pytest.mark.traces_transformers
def test_generate_compiles_a_static_cache_as_one_graph_for_all_steps(device):
    stock, model = pair("llama", device, num_hidden_layers=1)
    batch, graphs = padded(tokens(device, 2, 9), "left"), []
    options = {"max_new_tokens": 4, "cache_implementation": "static", "disable_compile": True}
    expected = model.generate(**batch, **options)
    eager = model.forward
    compiled = torch.compile(eager, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    model.forward = wraps(eager)(
        lambda input_ids, **rest: (compiled if input_ids.shape[1] == 1 else eager)(input_ids, **rest)
    )
    assert torch.equal(model.generate(**batch, **options), expected)
    assert len(graphs) == 1
    assert graphs[0].code.count("torch.ops.warpfit.joined_linear") == 2
    if device == "cpu":
        assert torch.equal(stock.generate(**batch, **options), expected)


@pytest.mark.gpu
def test_generate_with_its_own_compiler_and_cuda_graphs():
    _, model = pair("llama", "cuda", num_hidden_layers=1)
    batch = padded(tokens("cuda", 2, 9), "left")
    options = {"max_new_tokens": 8, "cache_implementation": "static", "return_dict_in_generate": True}
    made = model.generate(**batch, output_logits=True, **options)
    assert calls("attention") < 8  # The last steps were replays.
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, 8), value=1)
    with torch.no_grad():
        expected = model(made.sequences, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    assert_same(torch.stack(made.logits, 1).half(), expected[:, 8:-1].float())


@pytest.mark.traces_transformers
def test_a_compiled_training_step_keeps_sequences_apart(device):
    stock, model = pair("ministral3", device, num_hidden_layers=1)
    ids, positions = tokens(device, 1, 12), (torch.arange(12, device=device) % 9)[None]
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    ours, theirs = [each(ids, position_ids=positions, use_cache=False).logits for each in (compiled, stock)]
    assert_same(ours, theirs)
    ours.sum().backward()
    assert calls("attention_backward") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_decoding_never_waits_for_the_gpu(static):
    _, model = pair("qwen3_moe", "cuda")
    ids, mask = padded(tokens("cuda", 2, 9), "left").values()
    cache = StaticCache(model.config, 16) if static else DynamicCache(config=model.config)
    for start, end in ((0, 7), (7, 8)):
        model(ids[:, start:end], attention_mask=mask[:, :end], past_key_values=cache)
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(ids[:, 8:], attention_mask=mask, past_key_values=cache)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert calls("attention") == 6


@pytest.mark.parametrize("static", [False, True])
@torch.no_grad()
def test_decoding_reads_no_tensor_on_the_host(static):
    _, model = pair("gpt_oss", "cpu")
    batch = padded(tokens("cpu", 2, 9), "left")
    cache = StaticCache(model.config, 16) if static else DynamicCache(config=model.config)
    model(batch["input_ids"][:, :8], attention_mask=batch["attention_mask"][:, :8], past_key_values=cache)
    with watching("_local_scalar_dense", "nonzero", "all.") as reads:
        model(batch["input_ids"][:, 8:], attention_mask=batch["attention_mask"], past_key_values=cache)
    assert not reads


def test_a_layer_that_is_run_again_for_a_checkpoint_keeps_its_blocks():
    _, model = pair("llama", "cpu")
    layer, calls_of_layer = model.model.layers[0], []
    layer.register_forward_pre_hook(lambda _, *arguments: calls_of_layer.append(arguments), with_kwargs=True)
    with warpfit.only("simt"), pytest.raises(RuntimeError):
        model(tokens("cpu"), use_cache=False)
    args, kwargs = calls_of_layer[0]
    with pytest.raises(RuntimeError, match="simt"):
        layer(*args, **kwargs)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
@torch.no_grad()
def test_a_mask_with_four_axes_is_taken_as_it_is(dtype, device):
    stock, model = pair("llama", device)
    ids = tokens(device, 2)
    kept = (torch.rand(2, 1, 19, 19) < 0.5).to(device) | torch.eye(19, dtype=torch.bool, device=device)
    added = torch.where(kept, 0.0, -torch.inf)
    given = kept if dtype == torch.bool else added
    assert_same(model(ids, attention_mask=given).logits, stock(ids, attention_mask=added).logits)


@torch.no_grad()
def test_asking_for_the_scores_gives_them_and_the_report_says_why_it_was_slow():
    stock, model = pair("gemma2", "cpu")
    batch = padded(tokens("cpu"), "right")
    ours, theirs = [each(**batch, output_attentions=True, output_hidden_states=True) for each in (model, stock)]
    torch.testing.assert_close(ours.attentions[1][0], theirs.attentions[1][0])
    assert_same(ours.hidden_states[1][0], theirs.hidden_states[1][0])
    assert "output_attentions" in skipped()["Gemma2Attention"]


@torch.no_grad()
def test_a_subclass_in_another_file_keeps_its_scores_and_its_soft_cap():
    stock, model = pair("gemma2", "cpu")
    attention = model.model.layers[0].self_attn
    attention.__class__ = type("Mine", (type(attention),), {})
    ids = tokens("cpu")
    ours, theirs = [each(ids, output_attentions=True) for each in (model, stock)]
    assert_same(ours.logits, theirs.logits)
    torch.testing.assert_close(ours.attentions, theirs.attentions, rtol=0, atol=1e-4)


def test_on_the_cpu_nothing_changes_and_the_report_says_so():
    model = warpfit.accelerate(stock_decoder("qwen3_moe"))
    model(tokens("cpu"))
    assert not warpfit.report().entries
    for part in ("self_attn", "self_attn.q_proj", "mlp.experts", "input_layernorm"):
        assert "force=True" in skipped()[f"model.layers.0.{part}"]


@pytest.mark.gpu
@torch.no_grad()
def test_a_float32_model_uses_our_attention_under_autocast_only():
    stock, model = stock_decoder("llama", "cuda"), warpfit.accelerate(stock_decoder("llama", "cuda"))
    ids = tokens("cuda")
    assert_same(model(ids).logits, stock(ids).logits)
    assert calls("attention") == 0
    assert "simt" in skipped()["LlamaAttention"]
    with torch.autocast("cuda", torch.float16):
        logits = model(ids).logits
    assert_same(logits, stock(ids).logits)
    assert calls("attention") == 2


def test_a_real_model_writes_the_same_text():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=10, do_sample=False)
    assert torch.equal(warpfit.accelerate(model, force=True).generate(**prompt, max_new_tokens=10), expected)
    assert calls("attention") == 30 * (expected.shape[1] - prompt["input_ids"].shape[1])
    assert not skipped()


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_routers_multiply_on_our_kernels_and_still_give_their_logits(kind):
    stock, model = pair(kind, "cpu")
    ids = tokens("cpu")
    with mock.patch.object(torch.nn.functional, "linear", side_effect=AssertionError):
        ours = copy.deepcopy(model)(ids, output_router_logits=True)
    theirs = stock(ids, output_router_logits=True)
    torch.testing.assert_close(ours.router_logits, theirs.router_logits, rtol=1e-4, atol=1e-4)


def test_a_router_follows_its_class_when_that_is_patched_later(monkeypatch):
    stock, model = pair("qwen3_moe", "cpu")
    monkeypatch.setattr(type(stock.model.layers[0].mlp.gate), "forward", lambda self, x: x + 1)
    assert model.model.layers[0].mlp.gate(torch.ones(1)) == 2


def test_a_router_that_widens_its_weight_is_listed():
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Config, DeepseekV3TopkRouter

    router = DeepseekV3TopkRouter(DeepseekV3Config(hidden_size=16))
    warpfit.accelerate(torch.nn.Sequential(router), force=True)
    assert type(router) is DeepseekV3TopkRouter
    assert "as that is stored" in skipped()["0"]
