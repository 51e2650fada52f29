"""Embeddings, recurrent layers and attention from PyTorch."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnspec

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
STEPS, WIDTH = 5, 4


def module(forward, **parts):
    made = type("Net", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def batch(*shape):
    return torch.randn(3, *shape, dtype=torch.float64)


def imported(model, *inputs, **keywords):
    """The network, once it is seen to give the module's outputs and the values that the helper collects."""
    torch.manual_seed(0)
    for tensor in model.double().parameters():
        tensor.data.uniform_(-1, 1)
    net = nnspec.from_torch(model, *inputs, **keywords)
    values = nnspec.trace_torch(model, *inputs, **keywords)
    rows = tuple(rows for name, rows in values.items() if name.partition(".")[0] == "input")
    trace = net.trace(rows if rows[1:] else rows[0])
    for name, own in values.items():
        np.testing.assert_allclose(trace[name], own, rtol=1e-9, atol=1e-11, err_msg=name, strict=True)
    results = [x for x in torch.utils._pytree.tree_leaves(model.eval()(*inputs, **keywords)) if x is not None]
    found = net(*rows)
    for ours, theirs in zip(found.values() if results[1:] else [found], results, strict=True):
        theirs = theirs.detach().movedim(theirs.shape.index(3), 0)  # No other axis has the batch's length.
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)
    return net


def kinds(net):
    return " ".join(layer.type for layer in net.spec.layers)


@settings(max_examples=25)
@given(st.sampled_from([nn.RNN, nn.LSTM, nn.GRU]), st.integers(1, 2), *[st.booleans()] * 4)
def test_recurrent_modules(kind, layers, bidirectional, batch_first, bias, has_state):
    options = {"bidirectional": bidirectional, "batch_first": batch_first, "bias": bias}
    x, h = batch(STEPS, WIDTH), [batch(layers * (1 + bidirectional), 2).transpose(0, 1) for _ in "hc"]
    state = [tuple(h) if kind is nn.LSTM else h[0]] * has_state
    net = imported(kind(WIDTH, 2, layers, **options), x if batch_first else x.transpose(0, 1), *state)
    assert kinds(net).split().count(kind.__name__.lower()) == layers * (1 + bidirectional)


def test_a_shape_has_no_batch_axis_wherever_the_module_wants_it():
    model, x = nn.RNN(WIDTH, 2, nonlinearity="relu"), torch.randn(STEPS, WIDTH)
    found = nnspec.from_torch(model, (STEPS, WIDTH))(x.numpy())
    np.testing.assert_allclose(found["output1"], model(x)[0].detach(), atol=1e-6)


def test_a_text_classifier():
    def forward(self, words):
        _, (h, _) = self.lstm(self.embed(words))
        return self.fc(torch.cat([h[-2], h[-1]], dim=1))

    lstm = nn.LSTM(WIDTH, 2, 2, batch_first=True, bidirectional=True, dropout=0.5)
    model = module(forward, embed=nn.Embedding(7, WIDTH), lstm=lstm, fc=nn.Linear(4, 2))
    net = imported(model, torch.randint(7, (3, STEPS)))
    names = "embed lstm_l0 lstm_l0_reverse concat1 lstm_l1 lstm_l1_reverse concat2 fc"
    assert " ".join(layer.name for layer in net.layers) == names
    assert nnspec.from_torch(model, STEPS).fingerprint == net.fingerprint


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cells_in_a_loop(kind):
    def forward(self, x):
        state = (self.start.expand(len(x), -1),) * 2
        state = state if kind is nn.LSTMCell else None
        for step in x.unbind(1):
            state = self.cell(step, state)
        return state

    net = imported(module(forward, cell=kind(WIDTH, 2), start=nn.Parameter(torch.ones(2))), batch(2, WIDTH))
    assert [name for name in net.weights if name.endswith(".weights")] == ["cell.weights"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x, n: x[torch.arange(len(x)), n - 1],
        lambda s, x, n: x.gather(1, n.view(-1, 1, 1).expand(-1, 1, WIDTH)),
        lambda s, x, n: s.table[n] * x[:, 0],
        lambda s, x, n: F.one_hot(n, STEPS).double()[..., None] * x,
    ],
)
def test_indices_that_depend_on_the_input(forward):
    imported(
        module(forward, table=nn.Parameter(torch.ones(STEPS, WIDTH))),
        batch(STEPS, WIDTH),
        torch.tensor([0, 4, 2]),
    )


LATER = torch.ones(STEPS, STEPS).triu(1).bool()
PADDING = torch.arange(STEPS) >= torch.tensor([[5], [2], [4]])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("mask", [None, LATER, LATER.T, torch.randn(STEPS, STEPS).double()], ids=range(4))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_multi_head_attention(batch_first, need_weights, mask):
    def forward(self, x, padding):
        padding = padding if mask is None or mask is LATER else None
        return self.look(x, x, x, padding, need_weights, mask)

    x = batch(STEPS, WIDTH)
    model = module(forward, look=nn.MultiheadAttention(WIDTH, 2, dropout=0.1, batch_first=batch_first))
    net = imported(model, x if batch_first else x.transpose(0, 1), PADDING)
    (layer,) = [layer for layer in net.spec.layers if layer.type == "attention"]
    assert (layer.name, layer.causal) == ("look", mask is LATER)
    assert not {"dense", "matmul", "transpose"} & set(kinds(net).split())


def test_cross_attention():
    model = nn.MultiheadAttention(WIDTH, 2, bias=False, kdim=6, vdim=7, batch_first=True)
    assert kinds(imported(model, batch(2, WIDTH), batch(STEPS, 6), batch(STEPS, 7))) == "attention reduce"


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, scale=0.3),
        lambda q, k, v, m: F.scaled_dot_product_attention(q[:, :, :2], k, v, is_causal=True),
        lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, m > 0.5),
        lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, m.relu().log()),
        lambda q, k, v, m: F.scaled_dot_product_attention(q, k, v, torch.where(m > 0, m, -1e30)),
        lambda q, k, v, m: F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True),
        lambda q, k, v, m: F.scaled_dot_product_attention(q[:, 0], k[:, 1], v[:, 2], ~LATER),
        lambda q, k, v, m: (q @ k.mT / 2 + m).softmax(-1) @ v,
        lambda q, k, v, m: (q @ k[:, :1].mT).masked_fill(LATER, -1e9).softmax(-1) @ v,
        lambda q, k, v, m: torch.where(m < 9, 0.5 * q @ k.mT, -math.inf).softmax(-1) @ v[:, :1],
        lambda q, k, v, m: torch.einsum(
            "bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1), v
        ),
    ],
)
def test_attention_is_one_layer(attend):
    inputs = [batch(4, STEPS, 2) for _ in "qkv"]
    found = kinds(imported(module(lambda self, *x: attend(*x)), *inputs, batch(1, STEPS, STEPS))).split()
    assert found.count("attention") == 1 and "matmul" not in found


@pytest.mark.parametrize(
    "weigh",
    [
        lambda scores, m: scores.softmax(-2),
        lambda scores, m: scores.mT.softmax(-1),
        lambda scores, m: scores.tanh().softmax(-1),
        lambda scores, m: ((scores + m) * 2).softmax(-1),
        lambda scores, m: (scores + scores).softmax(-1),
        lambda scores, m: scores.masked_fill(m < 1, -1e9).softmax(-1),
        lambda scores, m: scores.masked_fill(~LATER, -1e9).softmax(-1),
    ],
)
def test_what_only_resembles_attention_stays_right(weigh):
    model = module(lambda self, x, m: weigh(x @ x.sin().mT, m) @ x)
    imported(model, batch(STEPS, 2), batch(STEPS, STEPS))


def test_a_transformer():
    def forward(self, source, target, padding):
        later = nn.Transformer.generate_square_subsequent_mask(2, dtype=torch.float64)
        return self.net(
            source, target, tgt_mask=later, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )

    model = module(forward, net=nn.Transformer(WIDTH, 2, 1, 1, 6, batch_first=True))
    found = kinds(imported(model, batch(STEPS, WIDTH), batch(2, WIDTH), PADDING)).split()
    assert found.count("attention") == 3 and set(found) == {
        "attention",
        "add",
        "layernorm",
        "dense",
        "formula",
    }


def test_an_encoder_layer_with_its_steps_first():
    model = nn.TransformerEncoderLayer(WIDTH, 2, 6, activation="gelu", norm_first=True)
    net = imported(model, batch(STEPS, WIDTH).transpose(0, 1))
    assert kinds(net) == "layernorm attention add layernorm dense dense add"


def causal_attention(self, x):
    b, t, c = x.size()
    q, k, v = (part.view(b, t, 2, c // 2).transpose(1, 2) for part in self.c_attn(x).split(c, dim=2))
    if self.is_fused:
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 if self.training else 0, is_causal=True)
    else:
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        y = F.softmax(scores.masked_fill(self.seen[:, :, :t, :t] == 0, float("-inf")), dim=-1) @ v
    return self.c_proj(y.transpose(1, 2).contiguous().view(b, t, c))


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_small_gpt(is_fused):
    def forward(self, tokens):
        x = self.wte(tokens) + self.wpe(torch.arange(tokens.size(1)))
        x = x + self.attn(self.ln_1(x))
        return self.head(x + self.proj(F.gelu(self.fc(self.ln_2(x)))))

    projections = {"c_attn": nn.Linear(WIDTH, 3 * WIDTH), "c_proj": nn.Linear(WIDTH, WIDTH)}
    model = module(
        forward,
        wte=nn.Embedding(7, WIDTH),
        wpe=nn.Embedding(8, WIDTH),
        attn=module(causal_attention, is_fused=is_fused, seen=torch.ones(1, 1, 8, 8).tril(), **projections),
        **{name: nn.LayerNorm(WIDTH) for name in ("ln_1", "ln_2")},
        fc=nn.Linear(WIDTH, 6),
        proj=nn.Linear(6, WIDTH),
        head=nn.Linear(WIDTH, 7, bias=False),
    )
    model.head.weight = model.wte.weight
    net = imported(model, tokens := torch.randint(7, (3, STEPS)))
    assert (
        " ".join(layer.name for layer in net.layers) == "wte wpe add1 ln_1 attn add2 ln_2 fc proj add3 head"
    )
    assert "head.weights" not in net.weights
    stream = net.stream()
    assert [stream(token).tolist() for token in tokens[0].tolist()] == net(tokens[0].numpy()).tolist()


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda s, x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "random numbers"),
        (lambda s, x: s.lstm(x)[0] + s.lstm(x.transpose(0, 1))[0].transpose(0, 1), "across the batch"),
        (
            lambda s, x: s.lstm(nn.utils.rnn.pack_padded_sequence(x, [2] * len(x), True))[1],
            "packed sequences",
        ),
    ],
)
def test_refusals(forward, cause):
    with pytest.raises(nnspec.InputError, match=cause):
        nnspec.from_torch(module(forward, lstm=nn.LSTM(WIDTH, 2)), (STEPS, WIDTH))
