"""Modules with a `forward` of their own, written as people write them."""

import copy
import random
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnspec

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def module(forward, **parts):
    made = type("Net", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def plain(function):
    return module(lambda self, x: function(x))


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


def imported(model, *shapes):
    """The network, once it is seen to give the module's outputs and every value that the helper collects."""
    torch.manual_seed(0)
    model = model.double()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and "mask" not in name:
            tensor.uniform_(0.25 if "var" in name else -0.5, 0.5)
    inputs = [torch.randn(4, *shape, dtype=torch.float64) for shape in shapes]
    net = nnspec.from_torch(model, *inputs)
    expected = torch.utils._pytree.tree_leaves(model.eval()(*(x.clone() for x in inputs)))
    rows = [x.numpy().reshape(4, *x.shape[1:] or [1]) for x in inputs]
    found = net(*rows)
    for ours, theirs in zip(found.values() if expected[1:] else [found], expected, strict=True):
        theirs = theirs.detach().reshape(4, -1) if theirs.ndim == 1 else theirs.detach()
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
    trace = net.trace(tuple(rows) if rows[1:] else rows[0])
    for name, values in nnspec.trace_torch(model, *inputs).items():
        np.testing.assert_allclose(trace[name], values, rtol=1e-9, atol=1e-11, err_msg=name, strict=True)
    return net


def outline(net):
    return " ".join(f"{layer.name}:{layer.type}" for layer in net.spec.layers)


def mnist(self, x):
    x = self.dropout(F.max_pool2d(F.relu(self.conv2(F.relu(self.conv1(x)))), 2))
    x = F.dropout(F.relu(self.fc1(torch.flatten(x, 1))), training=self.training)
    return F.log_softmax(self.fc2(x), dim=1)


def residual(self, x):
    out = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)), inplace=True)))
    out += self.shortcut(x)
    return F.relu(out)


def block():
    convs = {f"conv{n}": nn.Conv2d(2, 2, 3, padding=1, bias=False) for n in (1, 2)}
    return module(residual, bn1=nn.BatchNorm2d(2), bn2=nn.BatchNorm2d(2), shortcut=nn.Sequential(), **convs)


def unet(self, x):
    skip = self.down(x).relu()
    up = self.up(self.middle(F.max_pool2d(skip, 2)))
    return torch.sigmoid(self.head(torch.cat([up, skip], dim=1)))


def excite(self, x):
    b, c, _, _ = x.size()
    return x * self.fc(self.pool(x).view(b, c)).view(b, c, 1, 1).expand_as(x)


def actor_critic(self, picture, speed):
    both = torch.tanh(self.body(torch.cat((picture.flatten(1), speed), -1)))
    return {"action": F.softmax(self.actor(both), dim=-1), "value": self.critic(both).squeeze(-1)}


def gaussian_policy(self, x):
    mean = self.mu(x)
    normal = torch.distributions.Normal(mean, torch.ones_like(mean) * self.log_std.exp())
    return torch.tanh(normal.mean), normal.log_prob(mean + 1).sum(dim=1)


def dueling(self, x):
    advantage = self.advantage(x)
    return self.value(x) + advantage - advantage.mean(dim=1, keepdim=True)


def siamese(self, a, b):
    left, right = self.embed(torch.cat([a, b])).chunk(2)
    return F.cosine_similarity(left, right), F.pairwise_distance(left, right)


def masked(self, x):
    self.fc.weight.data *= self.mask
    return self.fc(x)


def patches(self, x):
    x = self.patch(x).flatten(2).transpose(1, 2)
    return self.norm(torch.cat((self.token.expand(len(x), -1, -1), x), dim=1) + self.position)[:, 0]


def each_frame(self, x):
    b, t = x.shape[:2]
    return self.fc(self.bn(self.conv(x.view(b * t, 1, 5))).view(b, t, -1)).mean(1)


def unrolled(self, x):
    out, h = torch.empty(len(x), 3, 2, dtype=x.dtype), x.new_zeros(len(x), 2)
    for t in range(3):
        out[:, t] = h = torch.tanh(self.cell(torch.cat([x[:, t], h], 1)))
    return out


def tied_by_memory():
    model = module(
        lambda s, x: s.decode(s.encode(x)), encode=nn.Linear(4, 2), decode=nn.Linear(2, 4)
    ).double()
    model.decode.weight = nn.Parameter(model.encode.weight.t())
    return model


def linears(**sizes):
    return {name: nn.Linear(*size) for name, size in sizes.items()}


ZOO = {
    "mlp": (
        module(lambda s, x: s.fc2(F.relu(s.fc1(x.view(-1, 6)))), **linears(fc1=(6, 3), fc2=(3, 2))),
        [(2, 3)],
        "flatten1:flatten fc1:dense fc2:dense",
    ),
    "mnist": (
        module(
            mnist,
            conv1=nn.Conv2d(1, 2, 3),
            conv2=nn.Conv2d(2, 3, 3),
            dropout=nn.Dropout(),
            **linears(fc1=(12, 5), fc2=(5, 3)),
        ),
        [(1, 8, 8)],
        "conv1:conv conv2:conv max_pool1:max_pool flatten1:flatten fc1:dense fc2:dense",
    ),
    "resnet": (
        module(lambda s, x: s.layer(x), layer=nn.Sequential(block())),
        [(2, 4, 4)],
        "layer_0_conv1:conv layer_0_bn1:batchnorm layer_0_conv2:conv layer_0_bn2:batchnorm layer_0:add",
    ),
    "unet": (
        module(
            unet,
            down=nn.Conv2d(1, 2, 3, padding=1),
            middle=nn.Conv2d(2, 3, 3, padding="same"),
            up=nn.ConvTranspose2d(3, 2, 2, stride=2),
            head=nn.Conv2d(4, 1, 1),
        ),
        [(1, 4, 6)],
        "down:conv max_pool1:max_pool middle:conv up:conv_transpose concat1:concat head:conv",
    ),
    "tied": (
        module(lambda s, x: F.linear(s.encode(x).tanh(), s.encode.weight.t()), encode=nn.Linear(4, 2)),
        [(4,)],
        "encode:dense dense2:dense",
    ),
    "tied_by_memory": (tied_by_memory(), [(4,)], "encode:dense decode:dense"),
    "excite": (
        module(
            excite,
            pool=nn.AdaptiveAvgPool2d(1),
            fc=nn.Sequential(nn.Linear(4, 2), nn.ReLU(inplace=True), nn.Linear(2, 4), nn.Sigmoid()),
        ),
        [(4, 3, 3)],
        "pool:avg_pool fc_0:dense fc_2:dense reshape1:reshape multiply1:multiply",
    ),
    "siren": (
        module(lambda s, x: s.b(torch.sin(30 * s.a(x))), **linears(a=(2, 5), b=(5, 1))),
        [(2,)],
        "a:dense formula1:formula b:dense",
    ),
    "actor_critic": (
        module(actor_critic, **linears(body=(8, 4), actor=(4, 3), critic=(4, 1))),
        [(2, 3), (2,)],
        "flatten1:flatten concat1:concat body:dense actor:dense critic:dense",
    ),
    "gaussian_policy": (
        module(gaussian_policy, mu=nn.Linear(3, 2), log_std=parameter(2)),
        [(3,)],
        "mu:dense activation1:activation formula1:formula reduce1:reduce",
    ),
    "greedy": (
        module(lambda s, x: s.q(x).argmax(dim=1).reshape(-1), q=nn.Linear(3, 5)),
        [(3,)],
        "q:dense reduce1:reduce formula1:formula reduce2:reduce",
    ),
    "dueling": (
        module(dueling, **linears(value=(3, 1), advantage=(3, 4))),
        [(3,)],
        "advantage:dense value:dense reduce1:reduce formula1:formula",
    ),
    "siamese": (module(siamese, embed=nn.Linear(3, 4)), [(3,), (3,)], None),
    "by_hand": (
        module(lambda s, x: (x @ s.w + s.b).clamp(min=0), w=parameter(3, 2), b=parameter(2)),
        [(3,)],
        "dense1:dense clip1:clip",
    ),
    "masked": (module(masked, fc=nn.Linear(3, 3), mask=torch.ones(3, 3).tril()), [(3,)], "fc:dense"),
    "patches": (
        module(
            patches,
            patch=nn.Conv2d(1, 3, 2, 2),
            token=parameter(1, 1, 3),
            position=parameter(1, 5, 3),
            norm=nn.LayerNorm(3),
        ),
        [(1, 4, 4)],
        "patch:conv constant1:constant transpose1:transpose reshape1:reshape "
        "concat1:concat formula1:formula norm:layernorm slice1:slice flatten1:flatten",
    ),
    "each_frame": (
        module(each_frame, conv=nn.Conv1d(1, 2, 3), bn=nn.BatchNorm1d(2), fc=nn.Linear(6, 2)),
        [(3, 5)],
        None,
    ),
    "unrolled": (module(unrolled, cell=nn.Linear(6, 2)), [(3, 4)], None),
    "graph": (
        module(lambda s, x: s.edges @ s.fc(x), edges=parameter(3, 3), fc=nn.Linear(4, 2)),
        [(3, 4)],
        "fc:dense constant1:constant matmul1:matmul",
    ),
    "columns": (module(lambda s, x: (s.w @ x.T).T, w=parameter(2, 3)), [(3,)], "dense1:dense"),
    "experts": (module(lambda s, x: x @ s.w, w=parameter(5, 3, 2)), [(1, 4, 3)], None),
    "film": (
        module(lambda s, x, t: x * s.gain(t[:, None])[..., None], gain=nn.Linear(1, 2)),
        [(2, 3), ()],
        "gain:dense reshape1:reshape multiply1:multiply",
    ),
    "bilinear": (nn.Bilinear(2, 3, 4), [(2,), (3,)], None),
}


@pytest.mark.parametrize("name", ZOO)
def test_ordinary_modules(name):
    model, shapes, expected = ZOO[name]
    found = outline(imported(model, *shapes))
    assert expected in (None, found)


def assigned(x):
    y = x.clone()
    first = y[:, 0]
    y[:, :, 1] *= 2
    y[:, 1] = 7
    first.relu_()
    y[y > 1] = -1
    return y + first.unsqueeze(1)


def interleaved(x):
    y = torch.zeros_like(x)
    y[..., ::2], y[..., 1::2] = x[..., :3].sin(), x[..., 3:].cos()
    return y


EXPRESSIONS = """x.permute(0, 3, 1, 2).flatten(1); x.flip(1, 3).roll(2, -1); x[:, [2, 0], 1:, ::2]; x.repeat(1, 2, 1, 2)
x.repeat_interleave(2, 2); x.unfold(3, 3, 2); x.diagonal(0, 1, 2); x[..., None].expand(-1, -1, -1, -1, 2); x.tril()
torch.stack(x.unbind(1)[::-1], -1); torch.stack([x.sin(), x.cos()], -1).flatten(-2); x.transpose(0, 1).relu().sum(0)
x.view(-1, 6).softmax(1).view_as(x); x.reshape(len(x), 2, 2, 3, 6).transpose(1, 2).reshape_as(x)
x.flip(0).exp().flip(0)
assigned(x); interleaved(x); 1 - 2 / x; 2**x + x**2 - x.abs() ** 0.3; x.add(x.sin(), alpha=3); -x.sub(1, alpha=2)
x.abs().log1p() + x.expm1() + x.abs().rsqrt(); x.tan() + x.sinh() * x.cosh(); x.abs().log2() - x.abs().log10()
x.ceil() + x.trunc() * x.round(decimals=1); x % 0.3 + x // 0.3; x.long() * 3 + (x > 0); x.erf() * x.sign(); x.square()
torch.where(x > 0, x, 0.1 * x); ((x > 0) & ~(x > 1) | (x < -1)).double(); x.masked_fill(x < 0, -np.inf).exp()
(x + torch.full((3, 6), -np.inf).triu(1)).softmax(-1); x.clamp(-x.abs() / 2, x.cos().abs()); x.clamp(max=0.5)
torch.max(x, x.sin()); torch.addcmul(x, x, x.sin(), value=2); x.lerp(x.sin(), 0.3); x.sum((1, 3)); x.max(2)
x.min(-1, keepdim=True); x.amax((2, 3)); x.var(1); x.std((2, 3), unbiased=False, keepdim=True); x.norm(dim=1)
x.norm(1, (1, 2)); F.normalize(x); x.logsumexp(2); x.cumsum(3); (x > 1).any(1); x @ x.mT; x.mT @ x; x @ x.new_ones(6)
torch.einsum("bcij,bdij->bcd", x, x); torch.einsum("bcij,jk->bkci", x, torch.arange(12.0).view(6, 2).to(x))
x.flatten(1).sum(1) * x[:, 0, 0, 0]; F.pad(x, (0, 0, 0, 0, 1, 2)); F.local_response_norm(x, 2); x.detach().data
F.interpolate(x, size=(2, 3), mode="bilinear", antialias=True); torch.sigmoid(x, out=torch.empty_like(x))
x[:, 0, 0] @ torch.arange(24.0).view(2, 6, 2).to(x).transpose(0, 0)[:1].squeeze(0); torch.var_mean(x, 1)
F.interpolate(x[:, :, :2], size=(7, 2), mode="bicubic", antialias=True, align_corners=True)
x.prod(2) * x.prod(3, True)[:, :, 0]; torch.cdist(x, x[:, :, :2].sin()); x.fmod(0.3) + x.erfc() + x.hypot(x.sin())"""


@pytest.mark.parametrize("text", EXPRESSIONS.replace("\n", "; ").split("; "))
def test_expressions(text):
    assert imported(plain(eval(f"lambda x: {text}")), (4, 3, 6)).dtype == np.float64


@given(st.data())
def test_any_chain_of_views(data):
    steps, x = [], torch.zeros(2, 4, 3, 6)
    for _ in range(data.draw(st.integers(1, 4))):
        axis = data.draw(st.integers(1, x.ndim - 1))
        order = data.draw(st.permutations(range(1, x.ndim)))
        start, step = data.draw(st.integers(0, x.shape[axis] - 1)), data.draw(st.integers(1, 2))
        choices = [
            lambda x, order=order: x.permute(0, *order),
            lambda x, order=order: x.reshape(-1, *(x.shape[axis] for axis in order)),
            lambda x, key=(*[slice(None)] * axis, slice(start, None, step)): x[key],
            lambda x, axis=axis: x.flip(axis),
            lambda x, axis=axis: torch.cat([x, x + 1], axis),
            torch.relu,
        ]
        steps.append(data.draw(st.sampled_from(choices)))
        x = steps[-1](x)
    imported(nn.Sequential(*map(plain, steps)), (4, 3, 6))


def counting(self, x):
    self.calls += 1
    return x * self.calls


def caught(x):
    try:
        return x * float(x[0, 0])
    except Exception:
        return x


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            plain(lambda x: x if x.sum() > 0 else -x),
            r"`bool` .* control flow on values.*test_torch_modules.py, line",
        ),
        (plain(lambda x: x * x.max().item()), "`item` .* control flow"),
        (plain(lambda x: torch.from_numpy(np.sin(x.numpy()))), "`numpy`"),
        (plain(lambda x: torch.tensor([[x[0, 0]]]) + x), "`tensor`"),
        (plain(lambda x: x * len(x[x > 5])), "shape of the result of `index`"),
        (plain(caught), "`float`"),
        *(
            (plain(mix), "across the batch's axis")
            for mix in (
                lambda x: x - x.mean(0),
                lambda x: x / x.max(),
                lambda x: x @ x.T,
                lambda x: x - x[0],
                lambda x: x.flip(0),
                lambda x: x.flip(0).flatten(),
                lambda x: x - x.roll(1, 0),
                lambda x: x + torch.arange(len(x))[:, None],
                lambda x: x.T.reshape(x.shape).softmax(1),
            )
        ),
        (plain(lambda x: x / len(x)), "number of rows"),
        (plain(lambda x: x.exp() if len(x) > 1 else x), "a row by itself"),
        (plain(lambda x: (x * 9).cumsum(1, dtype=torch.long)), "dtype = torch.int64"),
        (plain(lambda x: (x * 9).prod(1, dtype=torch.long)), "dtype = torch.int64"),
        (module(counting, calls=torch.zeros(1)), "keeps state"),
        (plain(lambda x: x + torch.randn_like(x)), "randn_like draws random numbers"),
        (plain(lambda x: x + torch.randn(4, generator=torch.Generator())), "randn draws random numbers"),
        (plain(lambda x: torch.distributions.Categorical(logits=x).sample()), "multinomial draws"),
        (plain(lambda x: F.dropout(x)), "pass training=self.training"),
        (plain(lambda x: -x if random.random() < 1e-9 else x), "from Python or NumPy"),
        (plain(lambda x: x.half().float()), "float16"),
        (plain(lambda x: x.view(torch.int32)), "bits"),
        (plain(lambda x: x.sort()[0]), "sort: this operator is not supported"),
        (plain(lambda x: torch.distributions.Normal(x, 1)), "returns a Normal"),
    ],
)
def test_what_cannot_be_copied_is_refused(model, cause):
    with pytest.raises(nnspec.InputError, match=cause):
        nnspec.from_torch(model, 4)


@pytest.mark.parametrize("function", [torch.sinh, torch.atanh, torch.log1p, torch.expm1])
def test_a_small_argument_keeps_its_digits(function):
    x = torch.tensor([[1e-30, -1e-6, 1e-3, 0.4, -0.9]])
    np.testing.assert_allclose(nnspec.from_torch(plain(function), 5)(x.numpy()), function(x), rtol=1e-6)


def test_a_remainder_that_float32_has_lost_is_no_number():
    tokens = torch.tensor([[3, 16, 17]])
    found = nnspec.from_torch(plain(lambda x: x * 1_000_003 % 997), tokens)(tokens.numpy())
    np.testing.assert_array_equal(found, [[3_000_009 % 997, 16_000_048 % 997, np.nan]])


def test_a_module_may_fail_on_one_row():
    assert nnspec.from_torch(plain(lambda x: x.squeeze().softmax(1)), (1, 3)).output_shape == (3,)


def test_what_no_output_needs_does_no_harm():
    def forward(self, x):
        self.penalty = x.mean() + torch.randn(1)
        return self.fc(x)

    assert outline(imported(module(forward, fc=nn.Linear(3, 2)), (3,))) == "fc:dense"


@pytest.mark.parametrize("name", ["tied", "tied_by_memory"])
def test_ties_stay_tied(name):
    weights = nnspec.from_torch(ZOO[name][0], 4).weights
    assert [key for key in weights if key.endswith("weights")] == ["encode.weights"]


def test_training_changes_what_pytorchs_would():
    def forward(self, x):
        x = torch.cat([(x - self.mean) * self.gain.exp(), self.token.expand(len(x), -1)], 1)
        return self.fc(torch.cat([x.tanh(), torch.ones(len(x), 1).double()], 1))

    model = module(forward, gain=parameter(2), token=parameter(1, 2), fc=nn.Linear(5, 1)).double()
    model.register_buffer("mean", torch.randn(2).double())
    net, x = nnspec.from_torch(model, 2), np.random.default_rng(0).normal(size=(8, 2))
    trained = nnspec.Network(net.spec.model_copy(update={"loss": "mse"})).train(x, x[:, 0], epochs=1)
    changed = [name for name in net.weights if (net.weights[name] != trained.weights[name]).any()]
    assert changed == ["formula1.factor", "constant1.value", "fc.weights", "fc.bias"]


def test_inputs_and_outputs_take_their_names():
    def forward(self, seen, scale=None, *, extra, doubled=False):
        total = seen["left"] + seen["right"] + extra
        return namedtuple("Result", "total parts")(total * (1 + doubled), (seen["left"], None, -total))

    net = nnspec.from_torch(module(forward), {"left": 2, "right": 2}, extra=(2,), doubled=True)
    assert list(net.inputs) == ["left", "right", "extra"]
    found = net([1, 2], [10, 20], [100, 200])
    assert {key: rows.tolist() for key, rows in found.items()} == {
        "total": [222, 444],
        "parts_1": [1, 2],
        "parts_3": [-111, -222],
    }


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_module_is_left_as_it_was():
    def forward(self, x):
        self.seen.append(x)
        self.steps += 1
        self.fc.weight.data = self.fc.weight.data.clamp(-0.1, 0.1)
        self.last = self.bn(self.old(self.fc(x)))
        return self.last

    old = nn.utils.weight_norm(nn.Linear(2, 2))
    model = module(forward, fc=nn.Linear(3, 2), old=old, bn=nn.BatchNorm1d(2), seen=[], steps=torch.zeros(1))
    tensors, weight, state = copy.deepcopy(model.state_dict()), old.weight, torch.get_rng_state()
    net = nnspec.from_torch(model, input_shape=3)
    assert all(own.training and not own._forward_hooks for own in model.modules())
    assert all(tensor.equal(tensors[key]) for key, tensor in model.state_dict().items())
    assert (model.seen, model.steps, hasattr(model, "last")) == ([], 0, False)
    assert old.weight is weight and state.equal(torch.get_rng_state())
    x = torch.randn(5, 3)
    np.testing.assert_allclose(net(x.numpy()), model.eval()(x).detach(), atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [lambda m: torch.jit.trace(m, torch.ones(1, 2, 3)), torch.fx.symbolic_trace])
def test_traced_modules(wrap):
    assert outline(imported(wrap(copy.deepcopy(ZOO["mlp"][0]).float()), (2, 3))) == ZOO["mlp"][2]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_modules_own_values_find_a_wrong_weight(rows):
    model, x = copy.deepcopy(ZOO["mnist"][0]).float(), torch.randn(rows, 1, 8, 8)
    net, values = nnspec.from_torch(model, (1, 8, 8)), nnspec.trace_torch(model, x)
    np.testing.assert_allclose(values["conv1.pre"], model.conv1(x).detach(), atol=1e-6)
    assert net.compare(values)
    wrong = net.replace(weights={"fc1.bias": net.weights["fc1.bias"] + 0.1}).compare(values)
    assert not wrong and "fc1" in str(wrong)


@pytest.mark.parametrize(
    "function", [lambda x: F.interpolate(x, scale_factor=1.5, mode="linear"), nn.AdaptiveAvgPool1d(7)]
)
def test_resizing_a_long_signal_needs_no_square_matrix(function):
    imported(plain(function), (1, 100_000))
