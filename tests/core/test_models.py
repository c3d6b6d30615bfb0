import copy
import functools

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import call, close, import_beside_jax, over

TORCH = [ad.Torch(), ad.Torch(mode="forward"), ad.FiniteDiff("central")]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied, self.frozen, self.unused = (torch.nn.Linear(2, 2) for _ in range(4))
        self.tied.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.norm, self.drop = torch.nn.BatchNorm1d(2), torch.nn.Dropout(0.3)

    def forward(self, data):
        return self.frozen(self.tied(self.drop(self.norm(self.first(data))).tanh()))


def loss(net, data):
    return (net(data) ** 2).mean()


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().double()


DATA = torch.linspace(-1, 2, 12, dtype=torch.float64).reshape(6, 2).sin()


@over(TORCH)
def test_a_module_gets_the_gradient_that_backward_gives_and_is_left_as_it_was(backend, net):
    twin, before = copy.deepcopy(net), copy.deepcopy(net.state_dict())
    torch.manual_seed(1)
    result = ad.gradient(loss, backend, net, DATA)
    torch.manual_seed(1)
    loss(twin, DATA).backward()
    trainable = {name: p for name, p in twin.named_parameters() if p.requires_grad}
    assert list(result) == list(trainable) and "tied.weight" not in result
    for name, p in trainable.items():
        assert not result[name].requires_grad
        close(result[name], torch.zeros_like(p) if p.grad is None else p.grad, backend)
    assert all(p.grad is None for p in net.parameters())
    assert all(torch.equal(before[name], value) for name, value in net.state_dict().items())


def test_all_passes_of_a_hessian_see_the_same_dropout(net):
    seed = {name: torch.ones_like(p) for name, p in net.named_parameters() if p.requires_grad}
    products = []
    for backend in [*TORCH, ad.SecondOrder("finitediff", "torch")]:
        torch.manual_seed(1)
        products.append(ad.ravel(ad.hvp(loss, backend, net, seed, DATA))[0])
    torch.manual_seed(1)
    hessian = ad.hessian(loss, ad.Torch(), net, DATA)
    rows = [
        sum(block.reshape(p.numel(), -1).sum(1) for block in hessian[name].values())
        for name, p in seed.items()
    ]
    for product in products:
        close(product, torch.cat(rows), ad.FiniteDiff(), order=2)


def test_a_prepared_gradient_sees_new_weights_new_buffers_and_other_instances(net):
    net.eval()
    grad = ad.prepare(ad.gradient, loss, ad.Torch(), net, DATA)
    with torch.no_grad():
        net.first.weight += 1
        net.norm.running_mean += 1
    for model in (net, Net().double().eval()):
        close(
            grad(model, DATA)["first.weight"], torch.autograd.grad(loss(model, DATA), model.first.weight)[0]
        )


def test_a_recurrent_module_uses_the_traced_weights():
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(2, 3).double()
    result = ad.gradient(lambda m: m(DATA)[0].sum(), ad.Torch(), lstm)
    close(result["weight_hh_l0"], torch.autograd.grad(lstm(DATA)[0].sum(), lstm.weight_hh_l0)[0])


def same_leaves(ours, theirs):
    ours, theirs = jax.tree.leaves(ours), jax.tree.leaves(theirs)
    assert len(ours) == len(theirs) > 0
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6)


def test_an_equinox_module_gets_the_gradient_that_equinox_gives(prepared):
    keys = jax.random.split(jax.random.key(0), 2)
    model = eqx.nn.Sequential([eqx.nn.MLP(2, 2, 4, 1, key=keys[0]), eqx.nn.Dropout(0.3)])

    def f(model, data, key):
        return (model(data, key=key) ** 2).sum()

    result = call(prepared, ad.gradient, f, ad.Jax(), model, jnp.ones(2), keys[1])
    assert type(result) is eqx.nn.Sequential
    same_leaves(result.layers[0], eqx.filter_grad(f)(model, jnp.ones(2), keys[1]).layers[0])


def test_flax_parameters_get_the_gradient_that_jax_gives(prepared):
    layer, data = flax.linen.Dense(3), jnp.ones((4, 2))
    variables = flax.core.freeze(layer.init(jax.random.key(0), data))

    def f(variables, data):
        return (layer.apply(variables, data) ** 2).sum()

    same_leaves(call(prepared, ad.gradient, f, ad.Jax(), variables, data), jax.grad(f)(variables, data))


def test_a_flax_nnx_module_gets_its_gradient_and_keeps_its_state(prepared):
    nnx = import_beside_jax("flax.nnx")
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(2, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
    )
    data = jnp.sin(jnp.arange(8.0)).reshape(4, 2)

    def f(model, data):
        return jnp.sin(model(data)).sum()

    result = call(prepared, ad.gradient, f, ad.Jax(), model, data)
    assert not model.layers[1].mean[...].any() and model.layers[2].rngs.count[...] == 0
    same_leaves(result.layers[0], nnx.grad(f)(model, data).layers[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LayerNorm(3),
        lambda: torch.nn.BatchNorm1d(2),
        lambda: torch.nn.InstanceNorm1d(2),
        lambda: torch.nn.GroupNorm(1, 2),
        lambda: torch.nn.RMSNorm(3),
    ],
    ids=["layer", "batch", "instance", "group", "rms"],
)
def test_a_pushforward_through_a_normalisation_can_be_differentiated(make):
    norm, data = make().double().requires_grad_(False), DATA.reshape(2, 2, 3)

    def f(t):
        return norm(data + t * data.cos())

    t, h = torch.tensor(0.3, dtype=torch.float64), 1e-4
    close(
        ad.second_derivative(f, ad.Torch(), t),
        (f(t + h) - 2 * f(t) + f(t - h)) / h**2,
        ad.FiniteDiff(),
        order=2,
    )


@pytest.mark.parametrize(
    "load",
    [
        lambda layer, x: torch.nn.utils.vector_to_parameters(x, layer.parameters()),
        lambda layer, x: layer.load_state_dict({"weight": x[None]}),
        lambda layer, x: setattr(layer, "weight", torch.nn.Parameter(2 * x[None])),
    ],
    ids=["vector_to_parameters", "load_state_dict", "Parameter"],
)
def test_loading_x_into_a_module_is_a_cut(load):
    layer = torch.nn.Linear(2, 1, bias=False).double()

    def f(x):
        load(layer, x)
        return layer(DATA).sum()

    with pytest.raises(ad.UntraceableError, match=r"(?s)test_models.py.*functional_call"):
        ad.gradient(f, ad.Torch(), np.array([1.3, 2.1]))


def test_a_module_that_reaches_itself_by_an_alias_loses_nothing():
    class Aliased(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1).double()
            self.ways = [self.layer.forward, lambda data: self.layer(data), functools.partial(self.layer)]

    result = ad.gradient(lambda m: sum(way(DATA).sum() for way in m.ways), ad.Torch(), Aliased())
    close(result["layer.bias"], [18])


def test_attention_has_second_derivatives(prepared):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(2, 1, 4, dropout=0.0).double()
    mask = torch.ones(6, 6, dtype=torch.bool).tril()

    def f(data):
        heads = data[None, None]
        return (layer(data[:, None]) ** 3).sum() + torch.nn.functional.scaled_dot_product_attention(
            heads, heads, heads, mask
        ).sum()

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = torch.autograd.functional.vhp(f, DATA, DATA.cos())[1]
    close(call(prepared, ad.hvp, f, ad.Torch(), DATA, DATA.cos()), expected, ad.FiniteDiff())


@pytest.mark.parametrize("leaves_graph", [torch.autograd.function.once_differentiable, torch.no_grad()])
def test_a_backward_that_leaves_the_graph_is_refused_at_second_order(leaves_graph, prepared):
    def make(decorate):
        class Sine(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.sin()

            @staticmethod
            @decorate
            def backward(ctx, dy):
                return dy * ctx.saved_tensors[0].cos()

        return lambda x: (Sine.apply(x) + x**2).sum()

    x = DATA[0]
    close(call(prepared, ad.hessian, make(lambda backward: backward), ad.Torch(), x), (2 - x.sin()).diag())
    close(call(prepared, ad.gradient, make(leaves_graph), ad.Torch(), x), x.cos() + 2 * x)
    with pytest.raises(ad.UntraceableError, match="Sine"):
        call(prepared, ad.hessian, make(leaves_graph), ad.Torch(), x)
