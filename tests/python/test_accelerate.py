import copy
import io
import os

import pytest
import torch
from torch import nn

import reference
import warpfit
from reference import K, N, assert_best_family, assert_close, families, fp8_exact


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8, bias=False))


def skipped():
    return {module.name: module.reason for module in warpfit.report().skipped}


def saved_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_keeps_parameters_and_trains_like_the_stock_model():
    stock = mlp()
    model = copy.deepcopy(stock)
    parameters = list(model.parameters())
    assert warpfit.accelerate(model, force=True) is model
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == list(stock.state_dict())

    x = torch.randn(5, 8)
    for each in (stock, model):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (each(x) - x).square().mean().backward()
            optimizer.step()
    assert_close(model(x), stock(x))
    assert families() == {"cpu"}


@pytest.mark.parametrize("quantize", [None, "fp8"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_copies_stay_accelerated_and_independent(duplicate, quantize):
    model, x = warpfit.accelerate(mlp(), force=True, quantize=quantize), torch.randn(5, 8)
    expected, twin = model(x), duplicate(model)
    nn.init.zeros_(model[0].bias)
    warpfit.reset_report()
    assert torch.equal(twin(x), expected)
    assert families() == {"cpu"}


def test_leaves_cpu_layers_alone_unless_forced():
    model = warpfit.accelerate(mlp(), quantize="fp8")
    assert type(model[0]) is nn.Linear
    assert list(skipped()) == ["0", "2"]
    assert "force=True" in str(warpfit.report())


def test_leaves_alone_what_it_does_not_recognise():
    class Doubled(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    names = ("hooked", "patched", "parametrized", "plain")
    model = nn.ModuleDict({"subclass": Doubled(4, 4), "wide": nn.Linear(4, 4).double()})
    model.update({name: nn.Linear(4, 4) for name in names})
    model["hooked"].register_forward_pre_hook(lambda *_: None)
    model["patched"].forward = torch.neg
    nn.utils.parametrizations.weight_norm(model["parametrized"])
    warpfit.accelerate(model, force=True)
    assert [name for name, module in model.items() if isinstance(module, warpfit.nn.Linear)] == ["plain"]
    assert set(skipped()) == set(model) - {"plain"}


def test_a_layer_made_float64_later_goes_to_torch():
    stock, x = mlp().double(), torch.randn(5, 8, dtype=torch.float64)
    model = warpfit.accelerate(copy.deepcopy(stock).float(), force=True).double()
    assert torch.equal(model(x), stock(x))


def test_torch_func_goes_to_torch():
    stock, x = mlp(), torch.randn(5, 8)
    model = warpfit.accelerate(copy.deepcopy(stock), force=True)
    assert torch.equal(*(torch.vmap(torch.func.jacrev(each))(x) for each in (model, stock)))


def test_tied_weights_stay_tied_and_plain():
    model = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 8), nn.Linear(8, 10, bias=False))
    model[2].weight = model[0].weight
    warpfit.accelerate(model, force=True, quantize="fp8")
    assert model[2].weight is model[0].weight
    assert [type(model[1]), type(model[2])] == [warpfit.nn.Fp8Linear, warpfit.nn.Linear]
    assert "tied" in skipped()["2"]


def test_a_parent_that_reads_weights_keeps_working():
    stock, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    model = warpfit.accelerate(copy.deepcopy(stock), force=True, quantize="fp8")
    with torch.no_grad():
        assert_close(model(x), stock(x))


class ReadsAWeight(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.called = nn.ModuleDict({"read": nn.Linear(8, 8)}), nn.Linear(8, 8)
        nn.init.eye_(self.called.weight)

    def forward(self, x):
        return self.project(self.called(x.to(self.called.weight.device)))

    def project(self, x):
        return x @ self.inner.read.weight.float()


def test_a_weight_that_forward_reads_stays_plain():
    stock, x = ReadsAWeight(), torch.randn(3, 8)
    model = warpfit.accelerate(copy.deepcopy(stock), force=True, quantize="fp8")
    torch.testing.assert_close(model(x), stock(x))
    assert type(model.called) is warpfit.nn.Fp8Linear
    assert "reads its weight" in skipped()["inner.read"]


def test_fp8_weights_survive_casts_and_moves(device):
    model = warpfit.accelerate(warpfit.accelerate(nn.Linear(K, N), force=True), force=True, quantize="fp8")
    weight = warpfit.Quantized(model.weight.detach().clone(), model.weight_scale_inv.clone(), "fp8")
    model = model.half().type(torch.float32).to(device, torch.bfloat16)
    assert [tensor.dtype for tensor in model.state_dict().values()] == [
        torch.float8_e4m3fn,
        torch.bfloat16,
        torch.float32,
    ]
    x = fp8_exact(5, K, device=device)
    assert_close(model(x), reference.linear(x, weight, model.bias))
    assert_best_family(device)


@pytest.mark.parametrize("assign", [False, True])
def test_fp8_state_dict_round_trip(assign):
    model, x = warpfit.accelerate(mlp(), force=True, quantize="fp8"), torch.randn(5, 8)
    other = warpfit.accelerate(mlp().to("meta" if assign else "cpu"), force=True, quantize="fp8")
    other.load_state_dict(saved_and_loaded(model.state_dict()), assign=assign)
    assert torch.equal(other(x), model(x))
    with pytest.raises(TypeError, match=r"0\.weight has dtype torch\.float32"):
        other.load_state_dict(mlp().state_dict(), strict=False)


def test_fp8_layer_passes_gradients_and_stays_frozen():
    model, x = warpfit.nn.Fp8Linear(8, 4).requires_grad_(), torch.randn(5, 8, requires_grad=True)
    model(x).sum().backward()
    assert model.weight.grad is None
    weight = reference.exact(warpfit.Quantized(model.weight.detach(), model.weight_scale_inv, "fp8"))
    assert_close(x.grad, weight.sum(0).expand(5, 8))


@pytest.mark.gpu
def test_takes_only_layers_that_get_a_faster_family():
    model = nn.ModuleDict({"narrow": nn.Linear(K, N).half(), "wide": nn.Linear(K, N)}).cuda()
    with warpfit.only("simt"):
        warpfit.accelerate(model)
    assert all("simt" in skipped()[name] for name in model)
    warpfit.reset_report()
    warpfit.accelerate(model)
    assert "wide" in skipped()
    if "wgmma" in warpfit.features("cuda") or os.environ.get("WARPFIT_AS"):
        assert type(model["narrow"]) is warpfit.nn.Linear
